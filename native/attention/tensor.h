// A caller's tensor of [tokens, heads, dim], in the caller's type and layout.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>

#include "cpu/kernels.h"

namespace pagewise {

// Lengths and strides count elements. A head's columns are always adjacent.
template <class Float>
struct TensorView {
  using Byte = std::conditional_t<std::is_const_v<Float>, const std::byte, std::byte>;
  using Void = std::conditional_t<std::is_const_v<Float>, const void, void>;

  TensorView() = default;

  // `type` is f32, f16 or bf16. A stride of 0 leaves no gaps.
  TensorView(Void* data, size_t length, KvType type, size_t tokenStride = 0, size_t headStride = 0)
      : data(static_cast<Byte*>(data)),
        length(length),
        type(type),
        tokenStride(tokenStride),
        headStride(headStride) {}

  template <std::convertible_to<std::span<Float>> Floats>
  TensorView(Floats&& floats)  // NOLINT(bugprone-forwarding-reference-overload): a view is no span
      : TensorView(std::data(floats), std::size(floats), KvType::kF32) {}

  // The same view with its shape and strides filled in, which the members below need.
  TensorView shaped(int headCount, int columns) const {
    TensorView view = *this;
    view.heads = headCount;
    view.dim = columns;
    if (headStride == 0) view.headStride = columns;
    if (tokenStride == 0) view.tokenStride = headCount * view.headStride;
    return view;
  }

  size_t elementBytes() const { return type == KvType::kF32 ? 4 : 2; }
  std::span<Byte> bytes() const { return {data, length * elementBytes()}; }

  size_t tokenSize() const { return size_t{1} * heads * dim; }
  bool headsAdjoin() const { return heads == 1 || headStride == static_cast<size_t>(dim); }
  bool isDense() const { return headsAdjoin() && tokenStride == tokenSize(); }
  size_t indexOf(size_t token, int head) const { return token * tokenStride + head * headStride; }
  Byte* at(size_t token, int head = 0) const { return data + indexOf(token, head) * elementBytes(); }
  // For f32 only.
  Float* floatsAt(size_t token, int head = 0) const { return reinterpret_cast<Float*>(at(token, head)); }

  Byte* data = nullptr;
  size_t length = 0;
  KvType type = KvType::kF32;
  size_t tokenStride = 0;
  size_t headStride = 0;
  int heads = 0;
  int dim = 0;
};

using Tensor = TensorView<const float>;
using OutTensor = TensorView<float>;

// One head of one token as f32: where it lies if it is that already, and else converted into `scratch`.
inline const float* loadHead(const cpu::Target& target, const Tensor& tensor, size_t token, int head,
                             float* scratch) {
  if (tensor.type == KvType::kF32) return tensor.floatsAt(token, head);
  target.wideners[static_cast<int>(tensor.type)](tensor.at(token, head), tensor.dim, scratch);
  return scratch;
}

// Rounds one head of one token to the output's type. Throws a range error if it is too large for that.
void writeHead(const cpu::Target& target, const float* values, const OutTensor& out, size_t token, int head);

}  // namespace pagewise
