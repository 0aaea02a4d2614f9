#pragma once

#include <array>
#include <memory>

#include "attention/call.h"
#include "attention/tensor_checks.h"

namespace pagewise {

// All of a call's tensors but the keys and values.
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

// A call's queries. Inputs that an output overlaps are copied, and with `mustCopy` all of them are.
class Queries {
 public:
  // Throws unless the input has the sizes that the layer takes for this many tokens.
  Queries(const Layer& layer, const QueryInput& input, size_t tokens, bool mustCopy, const Workers& workers);

  // The tasks that check the values and make the copies. They must have run before the call does.
  cpu::Stage checks() const { return cpu::Stage::of(tasks_, *this); }
  void operator()(size_t task) const;
  size_t bytes() const { return bytes_; }
  // Runs them in a region of their own.
  void check(const Workers& workers) const {
    workers.executor->forEach(tasks_, workers.threadsFor(bytes_), *this);
  }

  AttendCall call(const Layer& layer, LayerPages pages, std::span<const Run> runs,
                  const std::atomic<bool>* cancelled) const {
    return {&layer, pages, runs, q_, out_, true, cancelled, sparse_};
  }

 private:
  struct Source {
    const char* name;
    Tensor tensor;
    float largest;
    std::unique_ptr<std::byte[]> copy;  // null if the tensor is used where it is
    size_t tasks;
  };

  Tensor take(const char* name, const Tensor& tensor, int rotation, bool copies, const Workers& workers);
  void checkSparse(const Layer& layer, const QueryInput& input, size_t tokens);

  const cpu::Target* target_;
  KvTypeInfo range_;
  size_t tokens_;
  Tensor q_;
  OutTensor out_;
  SparseTensors sparse_;
  std::array<Source, 3> sources_ = {};  // q, then the indexer's two
  size_t sourceCount_ = 0;
  size_t tasks_ = 0;
  size_t bytes_ = 0;
  std::vector<int32_t> selectedCopy_;
};

}  // namespace pagewise
