#include "llama/rope.h"

#include <array>
#include <cmath>
#include <string_view>

#include "attention/batch.h"

namespace pagewise::llama {
namespace {

// Where ggml_rope_impl, in ggml.c, puts its arguments in op_params.
enum RopeParam : uint8_t {
  kColumns = 1,
  kMode = 2,
  kOriginalContext = 4,
  kBase = 5,
  kScale = 6,
  kExtrapolation = 7,
  kGain = 8,
  kBetaFast = 9,
  kBetaSlow = 10,
  kOffset = 15,
};

std::vector<double> frequenciesOf(const Node& rope) {
  const int columns = rope.op_params[kColumns];
  const auto* divisors = rope.src[2] == nullptr ? nullptr : static_cast<const float*>(rope.src[2]->data);
  // YaRN leaves the pairs before this range unscaled, and blends those within it.
  std::array<float, 2> range{};
  api().ggml_rope_yarn_corr_dims(columns, rope.op_params[kOriginalContext], floatParam(rope, kBase),
                                 floatParam(rope, kBetaFast), floatParam(rope, kBetaSlow), range.data());
  std::vector<double> frequencies(columns / 2);
  for (int pair = 0; pair < columns / 2; ++pair) {
    double scale = floatParam(rope, kScale);
    if (const double extrapolation = floatParam(rope, kExtrapolation); extrapolation != 0) {
      const double along = (static_cast<double>(pair) - range[0]) / std::max(0.001F, range[1] - range[0]);
      scale = std::lerp(scale, 1.0, (1 - std::clamp(along, 0.0, 1.0)) * extrapolation);
    }
    frequencies[pair] = scale * std::pow(floatParam(rope, kBase), -2.0 * pair / columns) /
                        (divisors == nullptr ? 1 : divisors[pair]);
  }
  return frequencies;
}

}  // namespace

std::optional<Rope> readRope(const Node& keys, std::span<const Node* const> ropes, int keyDim) {
  if (ropes.empty()) return Rope{{0.0}};
  // A layer has one rotation for its queries and one for its keys. With more, some other part of the keys may
  // be rotated too.
  if (ropes.size() > 2) return {};
  const Node* rope = &producerOf(keys);
  if (rope->ne[0] != keyDim) return {};
  int offset = 0;
  // MLA joins a part that is rotated to one that is not.
  if (rope->op == GGML_OP_CONCAT && rope->op_params[0] == 0) {
    const bool isFirst = producerOf(*rope->src[0]).op == GGML_OP_ROPE;
    const Node& part = *rope->src[isFirst ? 0 : 1];
    if (!isFirst) offset = static_cast<int>(rope->src[0]->ne[0]);
    rope = &producerOf(part);
    if (rope->ne[0] != part.ne[0]) return {};
  }
  if (rope->op != GGML_OP_ROPE || rope->op_params[kColumns] < 2) return {};
  const int mode = rope->op_params[kMode];
  if (mode != GGML_ROPE_TYPE_NORMAL && mode != GGML_ROPE_TYPE_NEOX) return {};
  if (rope->src[2] != nullptr && rootOf(*rope->src[2]).op != GGML_OP_NONE) return {};
  return Rope{frequenciesOf(*rope), mode == GGML_ROPE_TYPE_NORMAL, offset + rope->op_params[kOffset]};
}

std::optional<TextRotation> readTextRotation(const Node& rope) {
  if (rope.op != GGML_OP_ROPE || rope.op_params[kOffset] != 0 || rope.src[2] != nullptr) return {};
  const int mode = rope.op_params[kMode];
  if (mode != GGML_ROPE_TYPE_NEOX && mode != GGML_ROPE_TYPE_MROPE && mode != GGML_ROPE_TYPE_IMROPE) return {};
  const float yarnGain =
      floatParam(rope, kExtrapolation) == 0 ? 1 : 1 - 0.1F * std::log(floatParam(rope, kScale));
  return TextRotation{frequenciesOf(rope), floatParam(rope, kGain) * yarnGain};
}

int longestSequenceFor(const Node& rope) {
  const Node* divisors = rope.src[2];
  const bool isShort =
      divisors != nullptr && std::string_view(divisors->name).starts_with("rope_factors_short");
  return isShort ? rope.op_params[kOriginalContext] : kMaxTokens;
}

}  // namespace pagewise::llama
