#pragma once

namespace pagewise::cpu {

// Turns each run of `size` values by the orthonormal Walsh-Hadamard matrix, which is its own inverse.
// `size` is a power of two, at least 4, that divides `dim`.
void hadamard(float* values, int dim, int size);

}  // namespace pagewise::cpu
