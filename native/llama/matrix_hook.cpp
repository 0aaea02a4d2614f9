#include "llama/matrix_hook.h"

#include <string_view>

namespace pagewise::llama {
namespace {

// llama.cpp interleaves a matrix as it loads it into this kind of buffer, unless its rows are no multiple
// of 8.
bool isInterleaved(const Node& weights) {
  return (weights.type == GGML_TYPE_Q4_0 || weights.type == GGML_TYPE_Q4_K) && weights.view_src == nullptr &&
         weights.ne[2] * weights.ne[3] == 1 &&
         std::string_view(api().ggml_backend_buffer_name(weights.buffer)) == "CPU_REPACK";
}

}  // namespace

void MatrixHook::visit(Node& node) {
  if (kernel_ == nullptr || node.op != GGML_OP_MUL_MAT || !computes(node)) return;
  const Node& inputs = *node.src[1];
  if (isInterleaved(*node.src[0]) && inputs.type == GGML_TYPE_F32 && api().ggml_is_contiguous(&inputs))
    replace(node, multiply, this);
}

void MatrixHook::multiply(Node* node, int thread, int threads, void* self) {
  MatrixHook& hook = *static_cast<MatrixHook*>(self);
  const auto body = [&] {
    const Node& weights = *node->src[0];
    const cpu::Matrix matrix{
        .type = weights.type == GGML_TYPE_Q4_0 ? cpu::MatrixType::kQ4_0 : cpu::MatrixType::kQ4_K,
        .data = static_cast<const std::byte*>(weights.data),
        .rows = static_cast<int>(weights.ne[1]),
        .columns = static_cast<int>(weights.ne[0]),
    };
    const cpu::MatrixProduct::Tokens tokens{static_cast<int>(elementsOf(*node) / matrix.rows),
                                            static_cast<const float*>(node->src[1]->data),
                                            static_cast<float*>(node->data)};
    hook.product_.run(*hook.kernel_, matrix, tokens, hook.threads_, threads);
  };
  try {
    hook.threads_.enter(thread, threads, body);
  } catch (...) {
    hook.context_.abort(std::current_exception());
  }
}

}  // namespace pagewise::llama
