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
};

// Throws unless `size` is tokens * heads * dim.
void checkSize(const char* name, size_t size, size_t tokens, int heads, int dim);

// Throws unless exactly the tensors that the shape stores are there, with `tokens` tokens each.
void checkKvSizes(const KvShape& kv, const KvInput& input, size_t tokens);

// Throws unless tensor[first, first + count) is within ±largest, the limit of the type named.
void checkValues(const cpu::Target& target, const char* name, const float* tensor, size_t first, size_t count,
                 float largest, const char* type);

// Throws unless every query is finite. Also copies them, unless `copy` is null.
void checkQueries(const Layer& layer, Tensor q, float* copy, const Workers& workers);

// Whether writing `out` could change `q`.
bool overlaps(Tensor q, Tensor out);

}  // namespace pagewise
