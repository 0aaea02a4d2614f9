#pragma once

#include <vector>

#include "attention/backend.h"
#include "cuda/driver.h"

namespace pagewise::cuda {

// The GPU's PageMemory. It has memory under each of the driver's granules that a held range touches.
class Memory final : public PageMemory {
 public:
  // No more is reserved than the GPU has.
  explicit Memory(size_t bytes);
  ~Memory() override;

  std::byte* data() const override { return data_; }

  void hold(size_t offset, size_t bytes) override;
  void release(size_t offset, size_t bytes) noexcept override;
  // `release` has left nothing to give back.
  void discard(size_t /*offset*/, size_t /*bytes*/) noexcept override {}

 private:
  void releaseGranules(size_t first, size_t end) noexcept;

  Driver& driver_;
  size_t granuleBytes_;
  std::vector<uint32_t> holds_;  // by granule
  std::byte* data_;
};

}  // namespace pagewise::cuda
