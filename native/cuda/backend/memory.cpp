#include "cuda/backend/memory.h"

#include <algorithm>

#include "error.h"

namespace pagewise::cuda {

Memory::Memory(size_t bytes)
    : driver_(*findDriver().driver),
      granuleBytes_(driver_.properties().granuleBytes),
      holds_(std::min(bytes, driver_.properties().totalBytes) / granuleBytes_ + 1),
      data_(driver_.reserve(holds_.size() * granuleBytes_)) {}

Memory::~Memory() {
  for (uint32_t& holds : holds_) holds = std::min(holds, 1U);
  releaseGranules(0, holds_.size());
  ignoringFailure([&] { driver_.unreserve(data_, holds_.size() * granuleBytes_); });
}

void Memory::hold(size_t offset, size_t bytes) {
  const size_t first = offset / granuleBytes_;
  const size_t end = (offset + bytes - 1) / granuleBytes_ + 1;
  if (end > holds_.size())
    fail(ErrorCode::kOutOfMemory, "the GPU has only ", driver_.properties().totalBytes, " bytes");
  size_t granule = first;
  try {
    for (; granule < end; ++holds_[granule++]) {
      if (holds_[granule] == 0) driver_.commit(data_ + granule * granuleBytes_);
    }
  } catch (...) {
    releaseGranules(first, granule);
    throw;
  }
}

void Memory::release(size_t offset, size_t bytes) noexcept {
  releaseGranules(offset / granuleBytes_, (offset + bytes - 1) / granuleBytes_ + 1);
}

void Memory::releaseGranules(size_t first, size_t end) noexcept {
  for (size_t granule = first; granule < end; ++granule) {
    if (holds_[granule] > 0 && --holds_[granule] == 0)
      ignoringFailure([&] { driver_.decommit(data_ + granule * granuleBytes_); });
  }
}

}  // namespace pagewise::cuda
