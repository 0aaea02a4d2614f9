// The inputs that bring the 32-bit sums of i16 and i8 closest to their limits. A sum that wrapped would
// change its sign, which no tolerance hides.
#include <algorithm>

#include "test/support/checks.h"

namespace pagewise::test {
namespace {

constexpr int kParallelKeys = 66;  // a whole block of equal weights, and the start of another

// A dot product is largest for parallel rows. Flat ones reach the limit on the norm, and those with one or
// two large values the limit on a code. The Hadamard rotation of i8 turns each kind into the other.
std::vector<Floats> extremeRows(int dim) {
  std::vector<Floats> rows;
  for (const int stride : {1, dim / 2, std::min(dim, 32), dim}) {
    Floats& row = rows.emplace_back(dim);
    for (int i = 0; i < dim; i += stride) row[i] = 1;
  }
  return rows;
}

// Every key is the query times 1 or -1, and so is every value.
Tensors parallelTo(const Floats& row, const LayerSpec& spec, float size, bool alternates) {
  Tensors tensors{kParallelKeys, kParallelKeys - 2, {}, {}, {}};
  const auto append = [&](Floats& to, float factor) {
    for (const float value : row) to.push_back(value * factor);
  };
  for (int query = 0; query < 2 * spec.queryHeads; ++query)
    append(tensors.q, (query % 2 == 0 ? 1 : -1) / size);
  for (int token = 0; token < kParallelKeys; ++token) {
    const float factor = alternates && token % 4 == 3 ? -size : size;
    append(tensors.k, factor);
    if (!spec.kv.valueInKey) append(tensors.v, factor);
  }
  return tensors;
}

void checkExtremes(LayerSpec spec, float size) {
  for (const Floats& row : extremeRows(spec.kv.keyDim)) {
    // The logits are 1 and -1.
    spec.scale = 1.0 / static_cast<double>(std::ranges::count(row, 1.0F));
    for (const bool alternates : {false, true})
      checkAttention(spec, parallelTo(row, spec, size, alternates), {{}});
  }
}

TEST_CASE("no integer sum overflows on parallel rows with equal weights") {
  for (const KvType type : {KvType::kI16, KvType::kI8}) {
    for (const int dim : {8, options().small ? 64 : 1024}) {
      for (const bool valueInKey : {false, true}) {
        LayerSpec spec = specOf({2, 1, dim, dim}, type, type);
        spec.kv.valueInKey = valueInKey;
        checkExtremes(spec, 1);
        if (valueInKey) continue;
        checkExtremes(spec,
                      -infoOf(type).largest / (type == KvType::kI8 ? 32 : 1));  // less, for its rotation
        checkExtremes(spec, 0x1p-40F);
      }
    }
  }
}

}  // namespace
}  // namespace pagewise::test
