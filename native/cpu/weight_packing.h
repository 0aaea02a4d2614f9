// Rearranges weights so that each row has a vector lane of its own, and a product reads them in order.
//
// A packed matrix is its bands of kBandRows rows, one after another, and a band is its blocks. In a band's
// block come first word 0 of every row, then word 1 of every row, and so on; and then each narrow field of
// every row. No bits change. Rows and columns that fill up the last band or block are zero bytes.
#pragma once

#include "cpu/matrix_kernel.h"

namespace pagewise::cpu {

constexpr int partsOf(int count, int size) { return (count + size - 1) / size; }

// Rows as a file holds them.
struct WeightRows {
  const std::byte* data;
  size_t stride;
  int rows;
  int columns;  // whole blocks, unless the type is one of plain floats
};

size_t bandBytes(const WeightFormat& format, int columns);

void packBand(const WeightFormat& format, const WeightRows& weights, int band, std::byte* to);

}  // namespace pagewise::cpu
