// Multiplies tokens by weight matrices, on several threads.
#pragma once

#include <climits>
#include <span>
#include <vector>

#include "cpu/aligned_buffer.h"
#include "cpu/executor.h"
#include "cpu/weight_packing.h"

namespace pagewise::cpu {

// Matrices of one shape, such as a layer's experts. A plain matrix is a stack of one.
struct MatrixStack {
  const WeightKernel* kernel;
  WeightRows first;
  int count = 1;
  size_t stride = 0;  // from one matrix to the next
  // All of them in turn. Without this, each product packs the bands that it needs, to the same effect.
  const std::byte* packed = nullptr;
  int mostRows = INT_MAX;  // that a product computes

  int bands() const { return partsOf(first.rows, kBandRows); }
  int rowsComputed() const { return first.rows < mostRows ? first.rows : mostRows; }
  size_t bandBytes() const { return cpu::bandBytes(kernel->format, first.columns); }
  // `band` counts through all the matrices.
  void pack(size_t band, std::byte* to) const;
};

// For one product at a time.
class MatrixProduct {
 public:
  struct Token {
    int matrix;
    const float* input;  // of `columns`
    float* output;       // of `rows`
  };

  // With `hasSameInputs`, the tokens differ from the last call's only in their outputs, and are not rounded
  // again if this type takes them in the same form.
  void run(const MatrixStack& matrices, std::span<const Token> tokens, bool hasSameInputs, Executor& executor,
           int threads);

 private:
  // Some of a matrix's tokens, by their place in `inputs_`.
  struct Tile {
    int matrix;
    int first;
    int tokens;
    bool isAlone;  // whether no other tile reads its matrix
  };

  void arrange(std::span<const Token> tokens, int matrices);
  void round(const MatrixStack& matrices, const Tile& tile, int firstSlice, int endSlice) const;
  void multiply(const MatrixStack& matrices, const Tile& tile, int firstBand, int endBand) const;
  std::byte* roundedOf(const MatrixStack& matrices, const Tile& tile) const;

  std::vector<int> places_;
  std::vector<Tile> tiles_;
  std::vector<const float*> inputs_;
  std::vector<float*> outputs_;
  AlignedBuffer<std::byte> rounded_;  // [tile][slice][token of the tile]
  decltype(WeightKernel::round) roundedBy_ = nullptr;
};

}  // namespace pagewise::cpu
