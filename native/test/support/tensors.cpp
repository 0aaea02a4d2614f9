#include "test/support/tensors.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "error.h"

namespace pagewise::test {
namespace {

// SplitMix64.
uint64_t nextBits(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// An emulator takes minutes over a logarithm for each of millions of draws, so they come from a table.
Floats makeNormalTable() {
  uint64_t state = 0;
  const auto uniform = [&] { return static_cast<double>((nextBits(state) >> 11) + 1) * 0x1p-53; };
  Floats table(size_t{1} << 16);
  for (size_t i = 0; i < table.size(); i += 2) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    table[i] = static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform()));
    table[i + 1] = -table[i];
  }
  return table;
}

}  // namespace

LayerSpec specOf(Shape shape, KvType keyType, KvType valueType) {
  LayerSpec spec;
  spec.kv = {shape.kvHeads, shape.keyDim, shape.valueDim, false, keyType, valueType, false};
  spec.queryHeads = shape.queryHeads;
  spec.scale = 1 / std::sqrt(shape.keyDim);
  return spec;
}

std::string describe(const LayerSpec& spec) {
  const KvShape& kv = spec.kv;
  return concat(spec.queryHeads, "/", kv.kvHeads, "/", kv.keyDim, "/", kv.valueDim, ", K ",
                infoOf(kv.keyType).name, ", V ", kv.valueInKey ? "in K" : infoOf(kv.valueType).name,
                ", window ", spec.window, ", softcap ", spec.softcap, spec.sinks.empty() ? "" : ", sinks",
                spec.bidirectionalMedia ? ", media" : "", kv.hadamard ? ", hadamard" : "");
}

Floats normals(size_t count, uint64_t seed) {
  static const Floats table = makeNormalTable();
  uint64_t state = nextBits(seed);
  Floats values(count);
  uint64_t bits = 0;
  for (size_t i = 0; i < count; ++i, bits >>= 16) {
    if (i % 4 == 0) bits = nextBits(state);
    values[i] = table[bits & 0xffff];
  }
  return values;
}

Tensors randomTensors(const LayerSpec& spec, int tokens, uint64_t seed, int firstQuery) {
  const KvShape& kv = spec.kv;
  const size_t rows = size_t{1} * tokens * kv.kvHeads;
  return {
      tokens, firstQuery, normals(size_t{1} * (tokens - firstQuery) * spec.queryHeads * kv.keyDim, 3 * seed),
      normals(rows * kv.keyDim, 3 * seed + 1), normals(kv.valueInKey ? 0 : rows * kv.valueDim, 3 * seed + 2)};
}

bool sameBits(std::span<const float> a, std::span<const float> b) {
  return !a.empty() && a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

double relativeError(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return std::numeric_limits<double>::infinity();
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected[i];
    error += (actual[i] - wanted) * (actual[i] - wanted);
    size += wanted * wanted;
  }
  return std::sqrt(error / size);
}

}  // namespace pagewise::test
