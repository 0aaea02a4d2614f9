#include "llama/norms.h"

namespace pagewise::llama {
namespace {

void normalise(Node* node, int thread, int threads, void* target) {
  const Node* gains = node->src[1];
  const int64_t rows = elementsOf(*node) / node->ne[0];
  for (int64_t row = rows * thread / threads; row < rows * (thread + 1) / threads; ++row) {
    const auto of = [&](const Node& tensor) {
      return rowOf<float>(tensor, row % node->ne[1], row / node->ne[1] % node->ne[2],
                          row / node->ne[1] / node->ne[2]);
    };
    const float* weights = gains == nullptr ? nullptr : rowOf<float>(*gains, row % gains->ne[1]);
    static_cast<const cpu::Target*>(target)->operators.normalise(
        of(*node->src[0]), weights, static_cast<int>(node->ne[0]), floatParam(*node, kKeptParam), of(*node));
  }
}

}  // namespace

void replaceNorm(Node& node, Node* before, const cpu::Target& target) {
  if (node.op == GGML_OP_RMS_NORM && hasFloatRows(*node.src[0]) && node.ne[0] % cpu::kMaxLanes == 0) {
    node.op_params[kKeptParam] = node.op_params[0];
    replace(node, normalise, const_cast<cpu::Target*>(&target));
  } else if (node.op == GGML_OP_MUL && node.src[0] == before && isReplacedBy(*before, normalise)) {
    Node& weights = *node.src[1];
    // ggml lets a node overwrite its source only if nothing else reads that.
    if (node.data != before->data || before->src[1] != nullptr || !isWeights(weights) ||
        !hasFloatRows(weights) || weights.ne[2] * weights.ne[3] != 1 || weights.ne[0] != node.ne[0])
      return;
    before->src[1] = &weights;
    skip(node);
  }
}

}  // namespace pagewise::llama
