#include "llama/hyper_connections.h"

namespace pagewise::llama {
namespace {

const cpu::SmallOperators& operatorsOf(void* target) {
  return static_cast<const cpu::Target*>(target)->operators;
}

// [width, streams, tokens] of values and of gates give [width, tokens].
void mixStreams(Node* node, int thread, int threads, void* target) {
  const int64_t tokens = node->ne[1];
  for (int64_t token = tokens * thread / threads; token < tokens * (thread + 1) / threads; ++token) {
    operatorsOf(target).mixGated(rowOf<float>(*node->src[0], 0, token), rowOf<float>(*node->src[1], 0, token),
                                 static_cast<int>(node->src[0]->ne[1]), static_cast<int>(node->ne[0]),
                                 floatParam(*node, kKeptParam), rowOf<float>(*node, token));
  }
}

// Adds a layer's output, [width, tokens], to each stream with a weight from [streams, tokens].
void addToStreams(Node* node, int thread, int threads, void* target) {
  const int64_t rows = node->ne[1] * node->ne[2];
  for (int64_t row = rows * thread / threads; row < rows * (thread + 1) / threads; ++row) {
    const int64_t token = row / node->ne[1];
    const int64_t stream = row % node->ne[1];
    operatorsOf(target).addScaled(rowOf<float>(*node->src[0], token),
                                  rowOf<float>(*node->src[2], token)[stream],
                                  rowOf<float>(*node->src[1], stream, token), static_cast<int>(node->ne[0]),
                                  rowOf<float>(*node, stream, token));
  }
}

}  // namespace

void replaceHyperConnection(Node& node, const cpu::Target& target) {
  const bool isGatedMix = node.op == GGML_OP_DSV4_HC_PRE && node.op_params[1] != 0;
  const bool isPlainSum = node.op == GGML_OP_DSV4_HC_POST && node.src[3] == nullptr;
  if ((!isGatedMix && !isPlainSum) || node.ne[0] % cpu::kMaxLanes != 0) return;
  for (const Node* source : node.src) {
    if (source != nullptr && !api().ggml_is_contiguous(source)) return;
  }
  node.op_params[kKeptParam] = node.op_params[0];
  replace(node, isGatedMix ? mixStreams : addToStreams, const_cast<cpu::Target*>(&target));
}

}  // namespace pagewise::llama
