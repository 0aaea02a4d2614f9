// The kernels that only sparse layers use. The TypeScript tests cover the rest of their behaviour.
#include <algorithm>
#include <numeric>

#include "attention/one_shot.h"
#include "test/support/checks.h"

namespace pagewise::test {
namespace {

// A token's selection, gathered into a sequence of its own.
Floats rowsAt(const Floats& tensor, size_t tokens, std::span<const int32_t> positions) {
  const size_t size = tensor.size() / tokens;
  Floats rows;
  for (const int32_t position : positions)
    rows.insert(rows.end(), &tensor[position * size], &tensor[position * size] + size);
  return rows;
}

TEST_CASE("a sparse layer gives the bits of f32 attention over the stored values that it selects") {
  constexpr int kTokens = 450;
  std::vector<int32_t> ascending;
  for (int key = 0; key < kTokens; ++key) {
    if (key % 3 != 1) ascending.push_back(key);
  }
  const std::vector<int32_t> selected(ascending.rbegin(), ascending.rend());
  for (const KvType type : kAllTypes) {
    const bool quantised = infoOf(type).quantised;
    LayerSpec spec = specOf({6, 2, quantised ? 64 : 40, quantised ? 96 : 72}, type, type);
    spec.sparse = true;
    const Tensors tensors = randomTensors(spec, kTokens, 1, kTokens - 1);
    forEachIsa([&](const cpu::Isa& isa) {
      CAPTURE(describe(spec));
      const auto stored = [&](const Floats& tensor, int dim) {
        Floats rows = rowsAt(tensor, kTokens, ascending);
        for (size_t at = 0; at < rows.size(); at += dim) {
          EncodedRow row;
          isa.target.encoders[static_cast<int>(type)](&rows[at], dim, row);
          cpu::decodeRow({cpu::Role::kKey, type, dim}, row, &rows[at]);
        }
        return rows;
      };
      const Floats k = stored(tensors.k, spec.kv.keyDim);
      const Floats v = stored(tensors.v, spec.kv.valueDim);
      Floats expected(size_t{6} * spec.kv.valueDim);
      const Layer dense(specOf({6, 2, spec.kv.keyDim, spec.kv.valueDim}, KvType::kF32, KvType::kF32), isa,
                        "");
      OneShot(dense, true, {tensors.q, expected}, {k, v}, false, workersOf(1)).run(nullptr);
      for (const int threads : {1, kManyThreads}) {
        Floats out(expected.size());
        OneShot(Layer(spec, isa, ""), true, {tensors.q, out, selected}, {tensors.k, tensors.v}, false,
                workersOf(threads))
            .run(nullptr);
        CHECK(sameBits(out, expected));
      }
    });
  }
}

TEST_CASE("an indexer keeps the keys that float64 ranks highest") {
  constexpr int kTokens = 2100;
  constexpr int kHeads = 3;
  constexpr int kDim = 24;
  constexpr int kKept = 40;
  LayerSpec spec = specOf({1, 1, 8, 8}, KvType::kF32, KvType::kF32);
  spec.indexer = {.heads = kHeads, .dim = kDim, .kept = kKept};
  const Tensors tensors = randomTensors(spec, kTokens, 2, kTokens - 1);
  const Floats q = normals(size_t{kHeads} * kDim, 3);
  const Floats k = normals(size_t{kTokens} * kDim, 4);
  const Floats weights = {0.5F, -1, 2};

  std::vector<double> scores(kTokens);
  for (size_t key = 0; key < kTokens; ++key) {
    for (size_t head = 0; head < kHeads; ++head) {
      scores[key] += weights[head] * std::max(0.0, std::inner_product(&q[head * kDim], &q[head * kDim] + kDim,
                                                                      &k[key * kDim], 0.0));
    }
  }
  std::vector<int32_t> expected(kTokens);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::stable_sort(expected, std::greater<>(), [&](int key) { return scores[key]; });
  expected.resize(kKept);
  std::ranges::sort(expected);

  forEachIsa([&](const cpu::Isa& isa) {
    for (const int threads : {1, kManyThreads}) {
      Floats out(8);
      std::vector<int32_t> selected(kKept);
      const QueryInput queries{
          .q = tensors.q, .out = out, .indexQ = q, .indexWeights = weights, .selectedOut = selected};
      OneShot(Layer(spec, isa, ""), true, queries, {tensors.k, tensors.v, k}, true, workersOf(threads))
          .run(nullptr);
      CHECK(selected == expected);
    }
  });
}

}  // namespace
}  // namespace pagewise::test
