#include "attention/tensor_checks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/half.h"
#include "error.h"

namespace pagewise {
namespace {

void checkTokenStride(const char* name, const Tensor& tensor, int heads, int dim) {
  const size_t tokenSize = size_t{1} * heads * dim;
  if (tensor.headStride != 0 || tensor.tokenStride == 0 || tensor.tokenStride >= tokenSize) return;
  fail(ErrorCode::kRange, name, ".tokenStride must be at least ", tokenSize, " (", heads, " heads x ", dim,
       "), got ", tensor.tokenStride);
}

// The largest 16-bit value within `largest`. Magnitudes order as their bits do, with Infinity and NaN last.
int16_t largestBits(KvType type, float largest) {
  if (type == KvType::kBf16) return static_cast<int16_t>(cpu::bitsOf(largest) >> 16);
  const uint16_t nearest = cpu::floatToHalf(std::min(largest, kHalfMax));
  return static_cast<int16_t>(cpu::halfToFloat(nearest) > largest ? nearest - 1 : nearest);
}

// `count` is a multiple of 8, which lets the compiler use vectors without a remainder loop.
bool allBitsWithin(const uint16_t* values, size_t count, int16_t largest) {
  std::array<int16_t, 8> highest{};
  for (size_t i = 0; i < count; i += highest.size()) {
    for (size_t lane = 0; lane < highest.size(); ++lane)
      highest[lane] = std::max(highest[lane], static_cast<int16_t>(values[i + lane] & 0x7fff));
  }
  return std::ranges::max(highest) <= largest;
}

float elementAt(const Tensor& tensor, size_t index) {
  if (tensor.type == KvType::kF32) return reinterpret_cast<const float*>(tensor.data)[index];
  const uint32_t bits = reinterpret_cast<const uint16_t*>(tensor.data)[index];
  if (tensor.type == KvType::kBf16) return cpu::floatOf(bits << 16);
  const bool isFinite = (bits & 0x7c00) != 0x7c00;
  return isFinite ? cpu::halfToFloat(bits)
                  : cpu::floatOf((bits & 0x8000) << 16 | 0x7f800000 | (bits & 0x3ff) << 13);
}

void checkAdjacent(const cpu::Target& target, const char* name, const Tensor& tensor, size_t first,
                   size_t count, float largest, const char* type) {
  const std::byte* values = tensor.data + first * tensor.elementBytes();
  if (tensor.type == KvType::kF32 ? target.allWithin(reinterpret_cast<const float*>(values), count, largest)
                                  : allBitsWithin(reinterpret_cast<const uint16_t*>(values), count,
                                                  largestBits(tensor.type, largest)))
    return;
  for (size_t i = first; i < first + count; ++i) {
    const float value = elementAt(tensor, i);
    if (std::isnan(value)) fail(ErrorCode::kRange, name, "[", i, "] must be finite, got NaN");
    if (std::isinf(value))
      fail(ErrorCode::kRange, name, "[", i, "] must be finite, got ", value < 0 ? "-" : "", "Infinity");
    if (std::abs(value) > largest) {
      fail(ErrorCode::kRange, name, "[", i, "] is too large for ", type, ": its magnitude must be below ",
           largest, ", got ", value);
    }
  }
}

}  // namespace

void checkSize(const char* name, const Tensor& tensor, size_t tokens, int heads, int dim) {
  checkTokenStride(name, tensor, heads, dim);
  const Tensor view = tensor.shaped(heads, dim);
  const size_t least = tokens == 0 ? 0 : view.indexOf(tokens - 1, heads - 1) + dim;
  const size_t most = std::max(least, tokens * view.tokenStride);
  if (least <= view.length && view.length <= most) return;
  fail(ErrorCode::kRange, name, " must have length ", least, most == least ? "" : concat(" to ", most), " (",
       tokens, " tokens x ", heads, " heads x ", dim,
       view.isDense() ? "" : concat(", with tokenStride ", view.tokenStride), "), got ", view.length);
}

int tokensIn(const char* name, const Tensor& tensor, int heads, int dim) {
  checkTokenStride(name, tensor, heads, dim);
  const Tensor view = tensor.shaped(heads, dim);
  const size_t tokens = (view.length + view.tokenStride - 1) / view.tokenStride;
  if (tokens == 0 || tokens > kMaxTokens || (view.isDense() && view.length % view.tokenSize() != 0)) {
    fail(ErrorCode::kRange, name, " must have a length that is a positive multiple of ", view.tokenSize(),
         " (", heads, " heads x ", dim, "), got ", view.length);
  }
  checkSize(name, tensor, tokens, heads, dim);
  return static_cast<int>(tokens);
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
  if (input.indexK && layer.indexer) checkSize("index.k", *input.indexK, tokens, 1, layer.indexer->dim);
  if (!input.k) fail(ErrorCode::kType, "k must be a Float32Array, got undefined");
  checkSize("k", *input.k, tokens, kv.kvHeads, kv.keyDim);
  if (kv.valueInKey) {
    if (input.v) fail(ErrorCode::kType, "v must be left out with valueInKey, where V is part of k");
    return;
  }
  if (!input.v) fail(ErrorCode::kType, "v must be a Float32Array, got undefined");
  checkSize("v", *input.v, tokens, kv.kvHeads, kv.valueDim);
}

void checkValues(const cpu::Target& target, const char* name, const Tensor& tensor, size_t firstToken,
                 size_t tokens, float largest, const char* type) {
  const auto check = [&](size_t token, int head, size_t count) {
    checkAdjacent(target, name, tensor, tensor.indexOf(token, head), count, largest, type);
  };
  if (tensor.isDense()) return check(firstToken, 0, tokens * tensor.tokenSize());
  const int headsAtOnce = tensor.headsAdjoin() ? tensor.heads : 1;
  for (size_t token = firstToken; token < firstToken + tokens; ++token) {
    for (int head = 0; head < tensor.heads; head += headsAtOnce)
      check(token, head, size_t{1} * headsAtOnce * tensor.dim);
  }
}

}  // namespace pagewise
