// What an instruction set provides for a model's weight matrices. Only plain data crosses this boundary: see
// kv_type.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pagewise::cpu {

// Types of weights have the numbers that GGUF gives them, which are below this.
constexpr int kWeightTypeCount = 64;

// A packed matrix is cut into bands of this many rows, and its products into slices of this many columns.
constexpr int kBandRows = 32;
constexpr int kSliceColumns = 32;
// A band is unpacked once for this many tokens.
constexpr int kMatrixTileTokens = 96;
// In a register tile. AVX-512 has no more, and holds a slice's weights in its other registers.
constexpr int kTileTokens = 6;

// How a file holds a type: each row is a run of blocks. A block consists of 32-bit words, apart from one run
// of narrower fields, such as its scales in f16.
struct WeightFormat {
  int type;
  int blockColumns;  // a multiple of kSliceColumns
  int blockBytes;
  int fieldsAt = 0;
  int fields = 0;
  int fieldBytes = 2;
};

// Some bands of a packed matrix against some tokens. weight_packing.h gives the layout.
struct MatrixTile {
  const std::byte* weights;
  int rows;
  int blocks;  // in a row
  int tokens;
  const std::byte* inputs;  // [slices][tokens], each of `inputBytes`
  float* const* outputs;    // by token
  int firstRow;             // of the outputs
  bool streams = false;     // whether the weights should pass the caches by
};

struct WeightKernel {
  WeightFormat format;
  size_t inputBytes;  // for one slice of one token
  // Rounds a token's slices for `multiply`, and writes them `stride` bytes apart. Types that have the same
  // function can share its results.
  void (*round)(const float* values, int slices, std::byte* to, size_t stride);
  void (*multiply)(const MatrixTile& tile);
};

}  // namespace pagewise::cpu
