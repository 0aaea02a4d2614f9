// Attention in float64, straight from its definition.
#pragma once

#include "test/support/tensors.h"

namespace pagewise::test {

class Reference {
 public:
  Reference(const LayerSpec& spec, const Tensors& tensors, bool causal = true);

  // Relative L2 error over the whole output.
  double error(std::span<const float> out) const;

  // The largest L2 error of one head of one token, relative to √Σ‖weight · value‖². That is the size to
  // expect of the row, and unlike its real size it never cancels to nothing. NaN counts as infinite.
  double worstRowError(std::span<const float> out) const;

 private:
  void addRow(const LayerSpec& spec, const Tensors& tensors, const float* query, int head, Span keys);
  double squaredError(std::span<const float> out, size_t row) const;

  size_t dim_;
  std::vector<double> out_;
  std::vector<double> squaredSizes_;
};

// The bound on worstRowError against the values as stored, for logits of unit variance.
double rowTolerance(const Layer& layer);

bool roundsQueriesToBf16(const Layer& layer);

}  // namespace pagewise::test
