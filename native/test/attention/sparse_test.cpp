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

// Two keys in three of 450, so that there are several segments and the last block is not full.
struct SelectedToken {
  static constexpr int kTokens = 450;

  SelectedToken(Shape shape, KvType type)
      : spec(specOf(shape, type, type)),
        denseSpec(specOf(shape, KvType::kF32, KvType::kF32)),
        tensors(randomTensors(spec, kTokens, 1, kTokens - 1)) {
    spec.sparse = true;
    for (int key = 1; key < kTokens; ++key) {
      if (key % 3 != 1) ascending.push_back(key);
    }
  }

  // To or from the basis in which the type stores keys or values.
  Floats rotated(Floats rows, cpu::Role role, const cpu::Isa& isa) const {
    const Layer layer = chooseLayer(spec, isa);
    const int size = role == cpu::Role::kKey ? layer.keyRotation : layer.valueRotation;
    if (size != 0) isa.target.rotate(rows.data(), static_cast<int>(rows.size()), size);
    return rows;
  }

  // The selected keys and values as they are stored, in a sequence of their own.
  Tensors gathered(const cpu::Isa& isa) const {
    const KvType type = spec.kv.keyType;
    const auto stored = [&](const Floats& tensor, cpu::Role role, int dim) {
      Floats rows = rotated(rowsAt(tensor, kTokens, ascending), role, isa);
      for (size_t at = 0; at < rows.size(); at += dim) {
        EncodedRow row;
        isa.target.encoders[static_cast<int>(type)](&rows[at], {role, type, dim}, row);
        cpu::decodeRow({role, type, dim}, row, &rows[at]);
      }
      return rows;
    };
    const auto count = static_cast<int>(ascending.size());
    return {count, count - 1, rotated(tensors.q, cpu::Role::kKey, isa),
            stored(tensors.k, cpu::Role::kKey, spec.kv.keyDim),
            stored(tensors.v, cpu::Role::kValue, spec.kv.valueDim)};
  }

  Floats attend(const cpu::Isa& isa, int threads) const {
    const std::vector<int32_t> selected(ascending.rbegin(), ascending.rend());
    Floats out(size_t{1} * spec.queryHeads * spec.kv.valueDim);
    OneShot(chooseLayer(spec, isa), true, {tensors.q, out, selected}, {tensors.k, tensors.v}, false,
            workersOf(threads))
        .run(nullptr);
    return out;
  }

  LayerSpec spec;
  LayerSpec denseSpec;
  Tensors tensors;
  std::vector<int32_t> ascending;
};

TEST_CASE("gathered panels give the bits of f32 attention over the stored values that are selected") {
  for (const KvType type : kAllTypes) {
    const SelectedToken token(hasBlocks(type) ? Shape{18, 2, 64, 96} : Shape{6, 2, 40, 72}, type);
    CAPTURE(describe(token.spec));
    forEachIsa([&](const cpu::Isa& isa) {
      const Floats expected =
          token.rotated(attendAll(token.denseSpec, isa, token.gathered(isa)), cpu::Role::kValue, isa);
      for (const int threads : {1, kManyThreads}) CHECK(sameBits(token.attend(isa, threads), expected));
    });
  }
}

TEST_CASE("few query heads read the selected rows in place, as accurately as f32") {
  for (const KvType type : kAllTypes) {
    for (const int heads : {6, 16}) {
      const SelectedToken token({heads, 2, 64, 96}, type);
      CAPTURE(describe(token.spec));
      const Reference reference(token.denseSpec, token.gathered(*options().isas.front()));
      forEachIsa([&](const cpu::Isa& isa) {
        const Floats out = token.attend(isa, 1);
        CHECK_LE(reference.worstRowError(token.rotated(out, cpu::Role::kValue, isa)),
                 rowTolerance(chooseLayer(token.denseSpec, isa)));
        CHECK(sameBits(token.attend(isa, kManyThreads), out));
      });
    }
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
  std::ranges::sort(expected, std::greater<>(), [&](int key) { return scores[key]; });
  expected.resize(kKept);
  std::ranges::sort(expected);

  forEachIsa([&](const cpu::Isa& isa) {
    for (const int threads : {1, kManyThreads}) {
      Floats out(8);
      std::vector<int32_t> selected(kKept);
      const QueryInput queries{
          .q = tensors.q, .out = out, .indexQ = q, .indexWeights = weights, .selectedOut = selected};
      OneShot(chooseLayer(spec, isa), true, queries, {tensors.k, tensors.v, k}, true, workersOf(threads))
          .run(nullptr);
      CHECK(selected == expected);
    }
  });
}

}  // namespace
}  // namespace pagewise::test
