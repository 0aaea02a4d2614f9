#pragma once

#include <utility>

#include "cpu/aligned_buffer.h"
#include "cpu/kernels.h"

namespace pagewise {

// Room for a call's partial results. The thread keeps it between calls, since fresh memory would cost a
// decode more in page faults than it spends merging. A call that interrupts another on its thread gets its
// own.
class PartsBuffer {
 public:
  explicit PartsBuffer(size_t count) : buffer_(std::exchange(spare(), {})) { buffer_.reserve(count); }
  PartsBuffer(const PartsBuffer&) = delete;
  PartsBuffer& operator=(const PartsBuffer&) = delete;
  ~PartsBuffer() { spare() = std::move(buffer_); }

  cpu::Partial* data() const { return buffer_.data(); }

 private:
  static cpu::AlignedBuffer<cpu::Partial>& spare() {
    thread_local cpu::AlignedBuffer<cpu::Partial> buffer;
    return buffer;
  }

  cpu::AlignedBuffer<cpu::Partial> buffer_;
};

}  // namespace pagewise
