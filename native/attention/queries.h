#pragma once

#include <memory>

#include "attention/attend.h"
#include "attention/tensor_checks.h"

namespace pagewise {

// What a call passes beside the rows to store.
struct QueryInput {
  Tensor q;
  OutTensor out;
  std::optional<std::span<const int32_t>> selected = {};
  std::optional<std::span<const float>> indexQ = {};
  std::optional<std::span<const float>> indexWeights = {};
  std::optional<std::span<int32_t>> selectedOut = {};
  // For each row of a step, how many of its last tokens attend. The tensors above hold only those tokens.
  std::optional<std::vector<int>> lastTokens = {};
};

// A call's checked queries. Inputs that an output overlaps are copied, and with `mustCopy` all of them are.
class Queries {
 public:
  // Throws unless the input is what the layer takes for this many tokens.
  Queries(const Layer& layer, const QueryInput& input, size_t tokens, bool mustCopy, const Workers& workers);

  AttendCall call(const Layer& layer, LayerPages pages, std::span<const Run> runs,
                  const std::atomic<bool>* cancelled) const {
    return {&layer, pages, runs, q_, out_, true, cancelled, sparse_};
  }

 private:
  Tensor checked(const Layer& layer, const char* name, const Tensor& tensor, size_t tokens, int rotation,
                 bool copies, const Workers& workers);
  void checkSparse(const Layer& layer, const QueryInput& input, size_t tokens);

  Tensor q_;
  OutTensor out_;
  SparseTensors sparse_;
  std::vector<std::unique_ptr<std::byte[]>> copies_;
  std::vector<int32_t> selectedCopy_;
};

}  // namespace pagewise
