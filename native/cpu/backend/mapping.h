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

// Takes the whole pages of a range, which must be a read-only mapping of a file, out of the process's memory.
// They can still be read.
void dropFilePages(const std::byte* begin, const std::byte* end) noexcept;

}  // namespace pagewise
