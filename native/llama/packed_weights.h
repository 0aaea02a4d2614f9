// A model's matrices in the layout of pagewise's kernels. Each is packed when it is first multiplied, and the
// file's pages are then let go, so the weights are in memory once.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "cpu/backend/mapping.h"
#include "cpu/isa.h"
#include "cpu/matrix_product.h"
#include "llama/nodes.h"

namespace pagewise::llama {

class PackedWeights {
 public:
  // What does not fit in `packableBytes` stays in the file, which the system can page.
  PackedWeights(const cpu::Isa& isa, size_t modelBytes, size_t packableBytes);

  const cpu::Target& target() const { return isa_.target; }
  // Null if llama.cpp multiplies this type.
  const cpu::WeightKernel* kernelFor(ggml_type type) const;

  // The tensor's matrices, along its third and fourth axes, which must be evenly spaced.
  cpu::MatrixStack stackOf(const Node& tensor, bool areExperts, cpu::Executor& executor, int threads);

 private:
  const std::byte* pack(const cpu::MatrixStack& stack, bool isMapped, cpu::Executor& executor, int threads);

  const cpu::Isa& isa_;
  bool packsExperts_;
  size_t capacity_;
  std::optional<Mapping> memory_;
  size_t used_ = 0;
  // By what a view of the weights can differ in. Null where there was no room.
  std::map<std::tuple<const void*, int, int, int, size_t, size_t>, const std::byte*> packed_;
};

}  // namespace pagewise::llama
