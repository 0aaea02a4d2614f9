// What an instruction set provides for a model's quantised weight matrices. Only plain data crosses this
// boundary: see kv_type.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pagewise::cpu {

// ggml's types, as llama.cpp holds them in memory on x86-64. In those of 4 bits, the blocks of 8 rows are
// interleaved.
enum class MatrixType : uint8_t { kQ4_0, kQ4_K, kQ8_0 };
constexpr int kMatrixTypeCount = 3;

constexpr int kStripRows = 8;
constexpr int kInputBlockColumns = 32;
// What a strip takes for that many columns.
static constexpr size_t stripBlockBytes(MatrixType type) { return type == MatrixType::kQ8_0 ? 272 : 144; }
// A strip is unpacked once for this many tokens.
constexpr int kMatrixTileTokens = 96;

// Some columns of a token's input, rounded to 8 bits.
struct InputBlock {
  int8_t codes[kInputBlockColumns];
  float scale;
  float codeSum;
};

// Some strips of a matrix against a tile of tokens.
struct MatrixTile {
  const std::byte* weights;
  int strips;
  int blocks;  // in a row
  int tokens;
  const InputBlock* inputs;  // [blocks][tokens]
  float* outputs;            // [tokens][outputStride]
  size_t outputStride;
};

struct MatrixKernel {
  // Writes every `stride`th element of `to`.
  void (*round)(const float* values, int blocks, InputBlock* to, size_t stride);
  void (*multiply[kMatrixTypeCount])(const MatrixTile& tile);
};

}  // namespace pagewise::cpu
