#include "llama/matrix_hook.h"

#include <optional>
#include <string_view>

namespace pagewise::llama {
namespace {

// The kernel's type for these weights, if it can read them where they are.
std::optional<cpu::MatrixType> matrixTypeOf(const Node& weights) {
  if (weights.view_src != nullptr || weights.ne[1] % cpu::kStripRows != 0 ||
      weights.ne[2] * weights.ne[3] != 1)
    return std::nullopt;
  const std::string_view buffer = api().ggml_backend_buffer_name(weights.buffer);
  // llama.cpp interleaves a matrix as it loads it into this kind of buffer.
  const bool isInterleaved = buffer == "CPU_REPACK";
  if (weights.type == GGML_TYPE_Q4_0 && isInterleaved) return cpu::MatrixType::kQ4_0;
  if (weights.type == GGML_TYPE_Q4_K && isInterleaved) return cpu::MatrixType::kQ4_K;
  if (weights.type == GGML_TYPE_Q8_0 && (buffer == "CPU" || buffer == "CPU_Mapped"))
    return cpu::MatrixType::kQ8_0;
  return std::nullopt;
}

}  // namespace

void MatrixHook::visit(Node& node) {
  if (kernel_ == nullptr || node.op != GGML_OP_MUL_MAT || !computes(node)) return;
  const Node& inputs = *node.src[1];
  if (matrixTypeOf(*node.src[0]) && inputs.type == GGML_TYPE_F32 && api().ggml_is_contiguous(&inputs))
    replace(node, multiply, this);
}

void MatrixHook::multiply(Node* node, int thread, int threads, void* self) {
  MatrixHook& hook = *static_cast<MatrixHook*>(self);
  const auto body = [&] {
    const Node& weights = *node->src[0];
    const cpu::Matrix matrix{
        .type = matrixTypeOf(weights).value(),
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
