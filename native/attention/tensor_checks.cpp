#include "attention/tensor_checks.h"

#include <algorithm>
#include <cmath>

#include "error.h"

namespace pagewise {

void checkSize(const char* name, size_t size, size_t tokens, int heads, int dim) {
  const size_t expected = tokens * heads * dim;
  if (size == expected) return;
  fail(ErrorCode::kRange, name, " must have length ", expected, " (", tokens, " tokens x ", heads,
       " heads x ", dim, "), got ", size);
}

void checkPresence(const char* name, bool isThere, bool needs, const char* kind, const char* condition) {
  if (needs && !isThere)
    fail(ErrorCode::kType, name, " must be ", kind, " for a layer that ", condition, ", got undefined");
  if (isThere && !needs) fail(ErrorCode::kType, name, " must be left out unless the layer ", condition);
}

void checkKvSizes(const Layer& layer, const KvInput& input, size_t tokens) {
  const KvShape& kv = layer.kv;
  checkPresence("index.k", input.indexK.has_value(), layer.indexer.has_value(), "a Float32Array",
                "has an indexer");
  if (input.indexK && layer.indexer)
    checkSize("index.k", input.indexK->size(), tokens, 1, layer.indexer->dim);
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

}  // namespace pagewise
