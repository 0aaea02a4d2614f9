// Checks on the tensors that callers pass.
#pragma once

#include <optional>
#include <span>

#include "attention/batch.h"
#include "attention/layer.h"
#include "attention/tensor.h"

namespace pagewise {

struct KvInput {
  std::optional<Tensor> k;
  std::optional<Tensor> v;
  std::optional<std::span<const float>> indexK = {};
};

// Throws unless the tensor holds exactly this many tokens. With strides, the last one's gap may be left off.
void checkSize(const char* name, const Tensor& tensor, size_t tokens, int heads, int dim);

// The tokens that a tensor with no head stride holds. Throws unless they are whole, and at least one.
int tokensIn(const char* name, const Tensor& tensor, int heads, int dim);

// Throws a type error if the layer `needs` an input that is missing, or does not need one that is there.
// `kind` and `condition` are words for the message.
void checkPresence(const char* name, bool isThere, bool needs, const char* kind, const char* condition);

// Throws unless exactly the tensors that the layer stores are there, with `tokens` tokens each.
void checkKvSizes(const Layer& layer, const KvInput& input, size_t tokens);

// Throws unless these tokens of a shaped tensor are within ±largest, the limit of the type named.
void checkValues(const cpu::Target& target, const char* name, const Tensor& tensor, size_t firstToken,
                 size_t tokens, float largest, const char* type);

}  // namespace pagewise
