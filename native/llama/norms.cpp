#include "llama/norms.h"

namespace pagewise::llama {
namespace {

// A replaced node's own parameters give way to the custom operator's, which end before this one.
constexpr int kEpsilonAt = 8;
static_assert(sizeof(ggml_custom_op_params) <= kEpsilonAt * sizeof(int32_t));

void normalise(Node* node, int thread, int threads, void* target) {
  const float* weights = node->src[1] == nullptr ? nullptr : rowOf<float>(*node->src[1], 0);
  const int64_t rows = elementsOf(*node) / node->ne[0];
  for (int64_t row = rows * thread / threads; row < rows * (thread + 1) / threads; ++row) {
    const auto of = [&](const Node& tensor) {
      return rowOf<float>(tensor, row % node->ne[1], row / node->ne[1] % node->ne[2],
                          row / node->ne[1] / node->ne[2]);
    };
    static_cast<const cpu::Target*>(target)->operators.normalise(
        of(*node->src[0]), weights, static_cast<int>(node->ne[0]), floatParam(*node, kEpsilonAt), of(*node));
  }
}

}  // namespace

void replaceNorm(Node& node, Node* before, const cpu::Target& target) {
  if (node.op == GGML_OP_RMS_NORM && hasFloatRows(*node.src[0]) && node.ne[0] % cpu::kMaxLanes == 0) {
    node.op_params[kEpsilonAt] = node.op_params[0];
    replace(node, normalise, const_cast<cpu::Target*>(&target));
  } else if (node.op == GGML_OP_MUL && node.src[0] == before && isReplacedBy(*before, normalise)) {
    Node& weights = *node.src[1];
    // ggml lets a node overwrite its source only if nothing else reads that.
    if (node.data != before->data || before->src[1] != nullptr || !isWeights(weights) ||
        !hasFloatRows(weights) || elementsOf(weights) != node.ne[0] || weights.ne[0] != node.ne[0])
      return;
    before->src[1] = &weights;
    skip(node);
  }
}

}  // namespace pagewise::llama
