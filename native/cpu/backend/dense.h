// Runs a dense layer's plan on the CPU.
#pragma once

#include "attention/call.h"

namespace pagewise {

// What has yet to be done to a call's inputs.
struct InputStages {
  cpu::Stage queryChecks;
  cpu::Stage kvWrites;
  int threads = 1;  // that these two alone would keep busy
};

// Runs those stages and the tiles in one parallel region. No output is written unless the stages succeed.
void attendDense(const AttendCall& call, const Workers& workers, const InputStages& inputs = {});

}  // namespace pagewise
