#include "llama/recurrent_operators.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace pagewise::llama {
namespace {

// The sources of ggml's delta rule, each as [columns, heads, tokens, sequences].
enum DeltaSource : uint8_t { kQueries, kKeys, kValues, kLogDecays, kRates, kOldStates };

void deltaRuleOnTensors(Node* node, int thread, int threads, void* target) {
  runDeltaRule(*node, *static_cast<const cpu::Target*>(target), nullptr, thread, threads);
}

// The input is [taps - 1 + tokens, channels, sequences], and the result [channels, tokens, sequences]. ggml
// goes through all channels for each token, and so misses the cache at every step.
template <int kTaps>
void convolve(Node* node, int thread, int threads, void* /*data*/) {
  constexpr int64_t kLineFloats = cpu::kLineBytes / sizeof(float);
  const Node& inputs = *node->src[0];
  const Node& weights = *node->src[1];
  const int64_t channels = node->ne[0];
  const int64_t lines = (channels + kLineFloats - 1) / kLineFloats;
  for (int64_t sequence = 0; sequence < node->ne[2]; ++sequence) {
    for (int64_t line = lines * thread / threads; line < lines * (thread + 1) / threads; ++line) {
      const int64_t first = line * kLineFloats;
      const int64_t count = std::min(kLineFloats, channels - first);
      for (int64_t token = 0; token < node->ne[1]; ++token) {
        const float* values = rowOf<float>(inputs, first, sequence) + token;
        const float* taps = rowOf<float>(weights, first);
        float* outputs = rowOf<float>(*node, token, sequence) + first;
        for (int64_t i = 0; i < count; ++i, values += inputs.ne[0], taps += kTaps) {
          float sum = values[0] * taps[0];
#pragma GCC unroll 4
          for (int tap = 1; tap < kTaps; ++tap) sum += values[tap] * taps[tap];
          outputs[i] = sum;
        }
      }
    }
  }
}

}  // namespace

void replaceRecurrent(Node& node, const cpu::Target& target) {
  if (!computes(node)) return;
  if (node.op == GGML_OP_SSM_CONV) {
    if (node.src[1]->ne[0] == 4 && api().ggml_is_contiguous(node.src[1])) replace(node, convolve<4>, nullptr);
  } else if (node.op == GGML_OP_GATED_DELTA_NET) {
    // The parameter counts the states that the result keeps. Kimi's rule has a decay for each column.
    if (node.op_params[0] == 1 && node.src[kLogDecays]->ne[0] == 1 &&
        node.src[kValues]->ne[0] % cpu::kMaxLanes == 0)
      replace(node, deltaRuleOnTensors, const_cast<cpu::Target*>(&target));
  }
}

const cpu::Target* deltaRuleTarget(const Node& node) {
  return isReplacedBy(node, deltaRuleOnTensors)
             ? static_cast<const cpu::Target*>(replacementOf(node).userdata)
             : nullptr;
}

const Node& oldStatesOf(const Node& rule) { return *rule.src[kOldStates]; }

size_t newStatesOffset(const Node& rule) { return elementsOf(*rule.src[kValues]) * sizeof(float); }

void runDeltaRule(const Node& node, const cpu::Target& target, const DeltaStates* states, int thread,
                  int threads) {
  const auto [dim, heads, tokens, sequences] = node.src[kValues]->ne;
  auto* const outputs = static_cast<float*>(node.data);
  const int64_t all = heads * sequences;
  for (int64_t index = all * thread / threads; index < all * (thread + 1) / threads; ++index) {
    const int64_t head = index % heads;
    const int64_t sequence = index / heads;
    const float* previous = states == nullptr ? rowOf<float>(oldStatesOf(node), 0, 0, sequence)
                                              : reinterpret_cast<const float*>(states->previous[sequence]);
    float* next = states == nullptr ? outputs + (tokens * all + sequence * heads * dim) * dim
                                    : reinterpret_cast<float*>(states->next[sequence]);
    previous += head * dim * dim;
    next += head * dim * dim;
    for (int64_t first = 0; first < tokens; first += cpu::kDeltaTokens, previous = next) {
      const auto count = static_cast<int>(std::min<int64_t>(cpu::kDeltaTokens, tokens - first));
      std::array<cpu::DeltaToken, cpu::kDeltaTokens> run{};
      for (int i = 0; i < count; ++i) {
        const auto of = [&, sequences = sequences](DeltaSource which) {
          const Node& source = *node.src[which];
          return rowOf<float>(source, head % source.ne[1], first + i, sequence / (sequences / source.ne[3]));
        };
        run[i] = {.query = of(kQueries),
                  .key = of(kKeys),
                  .value = of(kValues),
                  .decay = std::exp(*of(kLogDecays)),
                  .rate = *of(kRates),
                  .scale = 1 / std::sqrt(static_cast<float>(dim)),
                  .output = outputs + ((sequence * tokens + first + i) * heads + head) * dim};
      }
      target.deltaRule(previous, next, static_cast<int>(dim), run.data(), count);
    }
  }
}

}  // namespace pagewise::llama
