// Layers and inputs for tests.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/choose.h"

namespace pagewise::test {

using Floats = std::vector<float>;

constexpr std::array<KvType, kKvTypeCount> kAllTypes = [] {
  std::array<KvType, kKvTypeCount> types{};
  for (int i = 0; i < kKvTypeCount; ++i) types[i] = static_cast<KvType>(i);
  return types;
}();

struct Shape {
  int queryHeads;
  int kvHeads;
  int keyDim;
  int valueDim;
};

LayerSpec specOf(Shape shape, KvType keyType, KvType valueType);
std::string describe(const LayerSpec& spec);

// One sequence. `q` holds only the tokens from `firstQuery` on.
struct Tensors {
  int tokens = 0;
  int firstQuery = 0;
  Floats q = {};
  Floats k = {};
  Floats v = {};  // empty with valueInKey
  std::vector<Span> media = {};
};

// Draws from N(0, 1).
Floats normals(size_t count, uint64_t seed);
Tensors randomTensors(const LayerSpec& spec, int tokens, uint64_t seed, int firstQuery = 0);

bool sameBits(std::span<const float> a, std::span<const float> b);

// Relative L2 error over a whole tensor.
double relativeError(std::span<const float> actual, std::span<const float> expected);

}  // namespace pagewise::test
