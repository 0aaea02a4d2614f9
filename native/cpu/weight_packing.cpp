#include "cpu/weight_packing.h"

#include <algorithm>
#include <cstring>

namespace pagewise::cpu {
namespace {

// Copies the items in bytes [begin, end) of each row, and returns the end of what it wrote.
template <size_t kItemBytes>
std::byte* interleave(const std::byte* rows, size_t stride, int begin, int end, std::byte* to) {
  // A few rows at a time, since many rows can fall into one set of the first cache.
  constexpr int kRowsAtOnce = 8;
  for (int first = 0; first < kBandRows; first += kRowsAtOnce) {
    for (int at = begin; at < end; at += kItemBytes) {
      std::byte* items = to + size_t{1} * (at - begin) * kBandRows;
#pragma GCC unroll 8
      for (int row = first; row < first + kRowsAtOnce; ++row)
        std::memcpy(items + row * kItemBytes, rows + row * stride + at, kItemBytes);
    }
  }
  return to + size_t{1} * (end - begin) * kBandRows;
}

void packBlock(const WeightFormat& format, const std::byte* rows, size_t stride, std::byte* to) {
  const int fieldsEnd = format.fieldsAt + format.fields * format.fieldBytes;
  to = interleave<4>(rows, stride, 0, format.fieldsAt, to);
  to = interleave<4>(rows, stride, fieldsEnd, format.blockBytes, to);
  (format.fieldBytes == 1 ? interleave<1> : interleave<2>)(rows, stride, format.fieldsAt, fieldsEnd, to);
}

}  // namespace

size_t bandBytes(const WeightFormat& format, int columns) {
  return size_t{1} * partsOf(columns, format.blockColumns) * format.blockBytes * kBandRows;
}

void packBand(const WeightFormat& format, const WeightRows& weights, int band, std::byte* to) {
  constexpr size_t kMostBlockBytes = 256;
  const size_t blockBytes = format.blockBytes;
  const size_t rowBytes = weights.columns * blockBytes / format.blockColumns;
  const int rows = std::min(kBandRows, weights.rows - band * kBandRows);
  const std::byte* from = weights.data + band * weights.stride * kBandRows;
  for (size_t at = 0; at < rowBytes; at += blockBytes, to += blockBytes * kBandRows) {
    if (rows == kBandRows && at + blockBytes <= rowBytes) {
      packBlock(format, from + at, weights.stride, to);
    } else {
      std::byte padded[kBandRows][kMostBlockBytes] = {};
      for (int row = 0; row < rows; ++row)
        std::memcpy(padded[row], from + row * weights.stride + at, std::min(blockBytes, rowBytes - at));
      packBlock(format, reinterpret_cast<const std::byte*>(padded), kMostBlockBytes, to);
    }
  }
}

}  // namespace pagewise::cpu
