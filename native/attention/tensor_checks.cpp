#include "attention/tensor_checks.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "error.h"

namespace pagewise {

void checkSize(const char* name, size_t size, size_t tokens, int heads, int dim) {
  const size_t expected = tokens * heads * dim;
  if (size == expected) return;
  fail(ErrorCode::kRange, name, " must have length ", expected, " (", tokens, " tokens x ", heads,
       " heads x ", dim, "), got ", size);
}

void checkKvSizes(const KvShape& kv, const KvInput& input, size_t tokens) {
  if (!input.k) fail(ErrorCode::kType, "k must be a Float32Array, got undefined");
  checkSize("k", input.k->size(), tokens, kv.kvHeads, kv.keyDim);
  if (kv.valueInKey) {
    if (input.v) fail(ErrorCode::kType, "v must be left out with valueInKey, where V is part of k");
    return;
  }
  if (!input.v) fail(ErrorCode::kType, "v must be a Float32Array, got undefined");
  checkSize("v", input.v->size(), tokens, kv.kvHeads, kv.valueDim);
}

void checkValues(const cpu::Target& target, const char* name, const float* tensor, size_t first, size_t count,
                 float largest, const char* type) {
  if (target.allWithin(tensor + first, count, largest)) return;
  for (size_t i = first; i < first + count; ++i) {
    const float value = tensor[i];
    if (std::isnan(value)) fail(ErrorCode::kRange, name, "[", i, "] must be finite, got NaN");
    if (std::isinf(value))
      fail(ErrorCode::kRange, name, "[", i, "] must be finite, got ", value < 0 ? "-" : "", "Infinity");
    if (std::abs(value) > largest) {
      fail(ErrorCode::kRange, name, "[", i, "] is too large for ", type, ": its magnitude must be below ",
           largest, ", got ", value);
    }
  }
}

void checkQueries(const Layer& layer, Tensor q, float* copy, const Workers& workers) {
  constexpr size_t kPiece = Workers::kBytesPerTask / sizeof(float);
  workers.forEach((q.size() + kPiece - 1) / kPiece, [&](size_t piece) {
    const size_t first = piece * kPiece;
    const size_t count = std::min(kPiece, q.size() - first);
    if (copy != nullptr) std::copy_n(q.data() + first, count, copy + first);
    checkValues(*layer.kernel.target, "q", copy != nullptr ? copy : q.data(), first, count,
                std::numeric_limits<float>::max(), "f32");
  });
}

bool overlaps(Tensor q, Tensor out) {
  const std::less<> before;
  return before(q.data(), out.data() + out.size()) && before(out.data(), q.data() + q.size());
}

}  // namespace pagewise
