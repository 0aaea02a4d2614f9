// Questions about the nodes of a ggml graph, and the two ways in which pagewise changes one.
#pragma once

#include <bit>
#include <cstring>

#include "error.h"
#include "llama/library.h"

namespace pagewise::llama {

using Node = ggml_tensor;

// The tensor that owns a node's memory.
inline const Node& rootOf(const Node& node) { return node.view_src == nullptr ? node : *node.view_src; }

inline int64_t elementsOf(const Node& node) { return node.ne[0] * node.ne[1] * node.ne[2] * node.ne[3]; }
inline float floatParam(const Node& node, int index) { return std::bit_cast<float>(node.op_params[index]); }

template <class Element>
Element* rowOf(const Node& node, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
  return reinterpret_cast<Element*>(static_cast<std::byte*>(node.data) + i1 * node.nb[1] + i2 * node.nb[2] +
                                    i3 * node.nb[3]);
}

inline bool hasFloatRows(const Node& node) {
  return node.type == GGML_TYPE_F32 && node.nb[0] == sizeof(float);
}

inline bool isView(const Node& node) { return node.op >= GGML_OP_RESHAPE && node.op <= GGML_OP_TRANSPOSE; }

// Looks through nodes that leave every element in its place in the row.
inline const Node& producerOf(const Node& node) {
  const bool keepsOrder = node.op == GGML_OP_RESHAPE || node.op == GGML_OP_CONT || node.op == GGML_OP_VIEW;
  return keepsOrder && elementsOf(node) == elementsOf(*node.src[0]) ? producerOf(*node.src[0]) : node;
}

// Whether ggml does any work for the node.
inline bool computes(const Node& node) {
  return (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && node.op != GGML_OP_NONE && !isView(node) &&
         elementsOf(node) > 0;
}

// Whether the node lies in what llama.cpp keeps between passes: its KV cache or a recurrent state. Every
// other buffer is marked as holding weights or intermediate results.
inline bool isInMemory(const Node& node) {
  ggml_backend_buffer* buffer = rootOf(node).buffer;
  return buffer != nullptr && api().ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_ANY;
}

// Whether it lies in the model's weights, which never change.
inline bool isWeights(const Node& node) {
  ggml_backend_buffer* buffer = rootOf(node).buffer;
  return buffer != nullptr &&
         api().ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

inline void skip(Node& node) { node.flags &= ~GGML_TENSOR_FLAG_COMPUTE; }

// A replaced node's own parameters give way to the custom operator's, which end before this one.
constexpr int kKeptParam = 8;
static_assert(sizeof(ggml_custom_op_params) <= kKeptParam * sizeof(int32_t));

// Every one of ggml's threads will call `function` in place of the node's operator.
inline void replace(Node& node, ggml_custom_op_t function, void* data) {
  const ggml_custom_op_params params{function, GGML_N_TASKS_MAX, data};
  node.op = GGML_OP_CUSTOM;
  std::memcpy(node.op_params, &params, sizeof params);
}

inline ggml_custom_op_params replacementOf(const Node& node) {
  ggml_custom_op_params params{};
  if (node.op == GGML_OP_CUSTOM) std::memcpy(&params, node.op_params, sizeof params);
  return params;
}

inline bool isReplacedBy(const Node& node, ggml_custom_op_t function) {
  return replacementOf(node).fun == function;
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... reason) {
  fail(ErrorCode::kUnsupported, "cannot run this model: ", reason...);
}

}  // namespace pagewise::llama
