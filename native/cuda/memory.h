#pragma once

#include <vector>

#include "cuda/driver.h"

namespace pagewise::cuda {

// Address space on the GPU that never moves, and has memory only under the ranges that are held.
class Memory {
 public:
  // No more is reserved than the GPU has.
  explicit Memory(size_t bytes);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  std::byte* data() const { return data_; }

  // Throws OUT_OF_MEMORY and changes nothing if the GPU is full.
  void hold(size_t offset, size_t bytes);
  // Undoes one `hold`.
  void release(size_t offset, size_t bytes) noexcept;

 private:
  void releaseGranules(size_t first, size_t end) noexcept;

  Driver& driver_;
  size_t granuleBytes_;
  std::vector<uint32_t> holds_;  // by granule
  std::byte* data_;
};

}  // namespace pagewise::cuda
