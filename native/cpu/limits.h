// What this machine can do at best, for a benchmark to compare the kernels with. Each measurement is the best
// of several passes on the shared pool, and takes about half a second.
#pragma once

#include "cpu/isa.h"

namespace pagewise::cpu {

// Multiplications and additions a second, with an instruction that this CPU has.
double measurePeak(const Instruction& instruction, int threads);

// Bytes/s read from a buffer of 1 GiB, which is far larger than a last-level cache.
double measureBandwidth(const Isa& isa, int threads);

}  // namespace pagewise::cpu
