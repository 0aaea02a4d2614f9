#pragma once

#include "attention/backend.h"

namespace pagewise {

// The CPU's PageMemory: address space that takes memory only where it is touched. A range stays valid after
// it is released, so a stale pointer into it is harmless.
class Mapping final : public PageMemory {
 public:
  explicit Mapping(size_t bytes);
  ~Mapping() override;

  std::byte* data() const override { return data_; }

  void hold(size_t offset, size_t bytes) override;
  // The memory goes back in `discard`, whose ranges can span many pages.
  void release(size_t /*offset*/, size_t /*bytes*/) noexcept override {}
  void discard(size_t offset, size_t bytes) noexcept override;

 private:
  std::byte* data_;
  size_t size_;
};

// Takes the whole pages of any range out of the process's memory. They can still be used: a mapped file's
// keep their contents, and others may become zeros.
void dropUnneeded(const std::byte* begin, const std::byte* end) noexcept;

}  // namespace pagewise
