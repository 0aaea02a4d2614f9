// Top-k and top-p without sorting. Both drop the least likely tokens, until so much of their number or weight
// is gone.
#pragma once

#include <span>

namespace pagewise::sampling {

// Both take whole blocks, and return the smallest logit that is kept. If only some of the tokens with that
// logit are, they set the last ones' to -infinity.

// Keeps the `count` largest logits.
float cutByCount(std::span<float> logits, size_t count);

// Drops tokens, from the smallest logit up, for as long as their weights add up to no more than `budget`.
float cutByWeight(std::span<float> logits, const float* weights, double budget);

}  // namespace pagewise::sampling
