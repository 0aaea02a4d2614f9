// Checks on the tensors that callers pass.
#pragma once

#include <optional>
#include <span>

#include "attention/batch.h"
#include "attention/layer.h"

namespace pagewise {

using Tensor = std::span<const float>;

struct KvInput {
  std::optional<Tensor> k;
  std::optional<Tensor> v;
  std::optional<Tensor> indexK = {};
};

// Throws unless `size` is tokens * heads * dim.
void checkSize(const char* name, size_t size, size_t tokens, int heads, int dim);

// Throws a type error unless an input is there exactly when the layer `needs` it, as one that `condition`.
void checkPresence(const char* name, bool isThere, bool needs, const char* kind, const char* condition);

// Throws unless exactly the tensors that the layer stores are there, with `tokens` tokens each.
void checkKvSizes(const Layer& layer, const KvInput& input, size_t tokens);

// Throws unless tensor[first, first + count) is within ±largest, the limit of the type named.
void checkValues(const cpu::Target& target, const char* name, const float* tensor, size_t first, size_t count,
                 float largest, const char* type);

}  // namespace pagewise
