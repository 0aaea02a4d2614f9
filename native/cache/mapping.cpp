#include "cache/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "error.h"

namespace pagewise {

Mapping::Mapping(size_t bytes) : size_(bytes) {
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    fail(ErrorCode::kOutOfMemory, "could not reserve ", bytes, " bytes of address space (",
         std::generic_category().message(errno), "); lower maxBytes");
  }
  data_ = static_cast<std::byte*>(data);
#ifdef MADV_HUGEPAGE
  // Huge pages spare a decode a TLB miss per head and page. The start is left out, so that small caches stay
  // small.
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes > kHugePage) madvise(data_ + kHugePage, bytes - kHugePage, MADV_HUGEPAGE);
#endif
}

Mapping::~Mapping() { munmap(data_, size_); }

void Mapping::discard(size_t offset, size_t bytes) const {
  const auto unit = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t begin = (offset + unit - 1) / unit * unit;
  const size_t end = (offset + bytes) / unit * unit;
  if (begin < end) madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

}  // namespace pagewise
