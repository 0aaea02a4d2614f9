#include "cpu/hadamard.h"

#include <cmath>

namespace pagewise::cpu {

void hadamard(float* values, int dim, int size) {
  const float norm = 1 / std::sqrt(static_cast<float>(size));
  float* const end = values + dim;
  for (float* x = values; x < end; x += 4) {
    const float a = x[0] + x[1];
    const float b = x[0] - x[1];
    const float c = x[2] + x[3];
    const float d = x[2] - x[3];
    x[0] = (a + c) * norm;
    x[1] = (b + d) * norm;
    x[2] = (a - c) * norm;
    x[3] = (b - d) * norm;
  }
  for (int span = 4; span < size; span *= 2) {
    for (float* low = values; low < end; low += span) {
      for (float* const stop = low + span; low < stop; low += 4) {
        // Four at a time, all read before any is written, which compilers turn into one vector.
        float sums[4];
        float differences[4];
        for (int i = 0; i < 4; ++i) sums[i] = low[i] + low[span + i];
        for (int i = 0; i < 4; ++i) differences[i] = low[i] - low[span + i];
        for (int i = 0; i < 4; ++i) low[i] = sums[i];
        for (int i = 0; i < 4; ++i) low[span + i] = differences[i];
      }
    }
  }
}

}  // namespace pagewise::cpu
