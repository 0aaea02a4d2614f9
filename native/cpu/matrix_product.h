// Multiplies tokens by a quantised weight matrix, on several threads.
#pragma once

#include "cpu/aligned_buffer.h"
#include "cpu/executor.h"
#include "cpu/matrix_kernel.h"

namespace pagewise::cpu {

// `rows` is a multiple of kStripRows, and a row is whole blocks of its type.
struct Matrix {
  MatrixType type;
  const std::byte* data;
  int rows;
  int columns;
};

// For one product at a time.
class MatrixProduct {
 public:
  struct Tokens {
    int count;
    const float* inputs;  // [count][columns]
    float* outputs;       // [count][rows]
  };

  void run(const MatrixKernel& kernel, const Matrix& matrix, const Tokens& tokens, Executor& executor,
           int threads);

 private:
  AlignedBuffer<InputBlock> rounded_;  // [tile][block][token of the tile]
};

}  // namespace pagewise::cpu
