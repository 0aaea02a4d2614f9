#pragma once

#include "attention/call.h"

namespace pagewise {

// Selects each token's keys, and attends to those alone.
void attendSparse(const AttendCall& call, const Workers& workers);

}  // namespace pagewise
