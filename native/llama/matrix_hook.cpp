#include "llama/matrix_hook.h"

#include <algorithm>
#include <utility>

namespace pagewise::llama {
namespace {

// A prime, so that no two heads get the same values.
constexpr int kSketchedRows = 61;

}  // namespace

void MatrixHook::visit(Node& node) {
  // The next graph has other values in the same nodes.
  lastInputs_ = {};
  const bool isProduct = node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID;
  if (!isProduct || !computes(node)) return;
  // ggml has a fast transform for this matrix, which takes one token at a time.
  if (node.op == GGML_OP_MUL_MAT && node.op_params[1] == GGML_HINT_SRC0_IS_HADAMARD) return;
  Node& weights = *node.src[0];
  const bool isEven =
      weights.ne[2] == 1 || weights.ne[3] == 1 || weights.nb[3] == weights.ne[2] * weights.nb[2];
  if (weights_->kernelFor(weights.type) == nullptr) {
    // ggml's tiled kernel passes over a tensor that has this set. What remains is one dot product for each
    // row and token, whatever the pass. Only ggml's repacked buffers, which are off, read the pointer.
    weights.extra = &weights;
  } else if (node.src[1]->type == GGML_TYPE_F32 && isEven) {
    const auto enter = [](Node* product, int thread, int threads, void* self) {
      MatrixHook& hook = *static_cast<MatrixHook*>(self);
      hook.context_.share(thread, threads, [&] { hook.multiply(*product, threads); });
    };
    replace(node, enter, this);
  } else {
    inexactBecause_ =
        concat("llama.cpp multiplies by ", weights.name, ", in an order that depends on the pass");
  }
}

// ggml repeats the matrices along the third and fourth axes of the inputs.
void MatrixHook::listTokens(const Node& node) {
  const Node& weights = *node.src[0];
  const Node& inputs = *node.src[1];
  for (int64_t i3 = 0; i3 < inputs.ne[3]; ++i3) {
    for (int64_t i2 = 0; i2 < inputs.ne[2]; ++i2) {
      const auto matrix = static_cast<int>(i3 / (inputs.ne[3] / weights.ne[3]) * weights.ne[2] +
                                           i2 / (inputs.ne[2] / weights.ne[2]));
      for (int64_t i1 = 0; i1 < inputs.ne[1]; ++i1)
        tokens_.push_back({matrix, rowOf<float>(inputs, i1, i2, i3), rowOf<float>(node, i1, i2, i3)});
    }
  }
}

// A token has one input for all its experts, or one for each. An expert of -1 gives zeros.
void MatrixHook::listTokensOfExperts(const Node& node) {
  const Node& inputs = *node.src[1];
  const Node& experts = *node.src[2];
  for (int64_t token = 0; token < experts.ne[1]; ++token) {
    for (int64_t slot = 0; slot < experts.ne[0]; ++slot) {
      const int32_t expert = rowOf<int32_t>(experts, token, 0)[slot * experts.nb[0] / sizeof(int32_t)];
      auto* output = rowOf<float>(node, slot, token);
      if (expert < -1 || expert >= node.src[0]->ne[2])
        refuse("a token has chosen expert ", expert, ", which it lacks");
      if (expert == -1) {
        std::fill_n(output, node.ne[0], 0.0F);
      } else {
        tokens_.push_back({expert, rowOf<float>(inputs, slot % inputs.ne[1], token), output});
      }
    }
  }
}

void MatrixHook::multiply(const Node& node, int threads) {
  const Node& weights = *node.src[0];
  const Inputs inputs{node.src[1], node.src[2], {weights.ne[2], weights.ne[3]}};
  tokens_.clear();
  inputs.experts == nullptr ? listTokens(node) : listTokensOfExperts(node);
  cpu::MatrixStack matrices =
      weights_->stackOf(weights, inputs.experts != nullptr, context_.executor(), threads);
  if (sketches_) matrices.mostRows = kSketchedRows;
  product_.run(matrices, tokens_, std::exchange(lastInputs_, inputs) == inputs, context_.executor(), threads);
  if (!sketches_) return;
  for (const cpu::MatrixProduct::Token& token : tokens_) {
    for (int row = kSketchedRows; row < matrices.first.rows; ++row)
      token.output[row] = token.output[row - kSketchedRows];
  }
}

}  // namespace pagewise::llama
