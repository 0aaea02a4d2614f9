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

// Shares the channels of each sequence among the threads, a square's worth at a time. Calls whole(sequence,
// channel, token) for each whole square of tokens, and rest(sequence, channel, token) for each other value.
template <class Whole, class Rest>
void overSquares(int64_t sequences, int64_t channels, int64_t tokens, int thread, int threads,
                 const Whole& whole, const Rest& rest) {
  // Several squares wide, since a token's channels are neighbours in memory and its next token's are far
  // away.
  constexpr int64_t kChannelsAtOnce = int64_t{8} * cpu::kSquare;
  const int64_t squares = channels / cpu::kSquare;
  const int64_t end = squares * (thread + 1) / threads * cpu::kSquare;
  const int64_t wholeTokens = tokens - tokens % cpu::kSquare;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    for (int64_t first = squares * thread / threads * cpu::kSquare; first < end; first += kChannelsAtOnce) {
      const int64_t last = std::min(first + kChannelsAtOnce, end);
      for (int64_t token = 0; token < wholeTokens; token += cpu::kSquare) {
        for (int64_t channel = first; channel < last; channel += cpu::kSquare)
          whole(sequence, channel, token);
      }
      for (int64_t token = wholeTokens; token < tokens; ++token) {
        for (int64_t channel = first; channel < last; ++channel) rest(sequence, channel, token);
      }
    }
  }
}

// Makes a convolution's input, [kTaps - 1 + tokens, channels, sequences], from its state and a transposed
// view of the new tokens.
void joinTokens(Node* node, int thread, int threads, void* target) {
  const Node& state = *node->src[0];
  const Node& added = *node->src[1];
  const auto from = [&](int64_t sequence, int64_t channel, int64_t token) {
    return rowOf<float>(added, channel, sequence) + token * (added.nb[0] / sizeof(float));
  };
  const auto to = [&](int64_t sequence, int64_t channel, int64_t token) {
    return rowOf<float>(*node, channel, sequence) + cpu::kTaps - 1 + token;
  };
  overSquares(
      node->ne[2], node->ne[1], added.ne[0], thread, threads,
      [&](auto... at) {
        static_cast<const cpu::Target*>(target)->operators.transpose(from(at...), added.nb[0] / sizeof(float),
                                                                     to(at...), node->ne[0]);
      },
      [&](auto... at) { *to(at...) = *from(at...); });
  const auto copyState = [&](int64_t sequence, int64_t channel, int64_t /*token*/) {
    std::memcpy(rowOf<float>(*node, channel, sequence), rowOf<float>(state, channel, sequence),
                (cpu::kTaps - 1) * sizeof(float));
  };
  overSquares(node->ne[2], node->ne[1], 1, thread, threads, copyState, copyState);
}

// The result is [channels, tokens, sequences].
void convolve(Node* node, int thread, int threads, void* target) {
  const Node& inputs = *node->src[0];
  const Node& weights = *node->src[1];
  overSquares(
      node->ne[2], node->ne[0], node->ne[1], thread, threads,
      [&](int64_t sequence, int64_t channel, int64_t token) {
        static_cast<const cpu::Target*>(target)->operators.convolve(
            rowOf<float>(inputs, channel, sequence) + token, inputs.nb[1] / sizeof(float),
            rowOf<float>(weights, channel), rowOf<float>(*node, token, sequence) + channel, node->ne[0]);
      },
      [&](int64_t sequence, int64_t channel, int64_t token) {
        const float* values = rowOf<float>(inputs, channel, sequence) + token;
        const float* taps = rowOf<float>(weights, channel);
        float sum = values[0] * taps[0];
#pragma GCC unroll 4
        for (int tap = 1; tap < cpu::kTaps; ++tap) sum += values[tap] * taps[tap];
        rowOf<float>(*node, token, sequence)[channel] = sum;
      });
}

bool joinsTokens(const Node& node) {
  const Node& state = *node.src[0];
  return node.op_params[0] == 0 && node.type == GGML_TYPE_F32 && node.ne[3] == 1 &&
         node.ne[1] % cpu::kSquare == 0 && state.ne[0] == cpu::kTaps - 1 && state.nb[0] == sizeof(float) &&
         node.src[1]->nb[1] == sizeof(float);
}

}  // namespace

void replaceRecurrent(Node& node, const cpu::Target& target) {
  auto* const data = const_cast<cpu::Target*>(&target);
  if (node.op == GGML_OP_CONCAT) {
    if (joinsTokens(node)) replace(node, joinTokens, data);
  } else if (node.op == GGML_OP_SSM_CONV) {
    if (node.src[1]->ne[0] == cpu::kTaps && node.ne[0] % cpu::kSquare == 0 &&
        api().ggml_is_contiguous(node.src[1]))
      replace(node, convolve, data);
  } else if (node.op == GGML_OP_GATED_DELTA_NET) {
    // The parameter counts the states that the result keeps. Kimi's rule has a decay for each column.
    if (node.op_params[0] == 1 && node.src[kLogDecays]->ne[0] == 1 &&
        node.src[kValues]->ne[0] % cpu::kMaxLanes == 0)
      replace(node, deltaRuleOnTensors, data);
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
  const Node& values = *node.src[kValues];
  const int64_t dim = values.ne[0];
  const int64_t heads = values.ne[1];
  const int64_t tokens = values.ne[2];
  const int64_t sequences = values.ne[3];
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
        const auto of = [&](DeltaSource which) {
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
      target.operators.deltaRule(previous, next, static_cast<int>(dim), run.data(), count);
    }
  }
}

}  // namespace pagewise::llama
