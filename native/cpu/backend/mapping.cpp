#include "cpu/backend/mapping.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <cerrno>
#include <system_error>

#include "error.h"

namespace pagewise {
namespace {

[[noreturn]] void failToGet(size_t bytes, const char* what, int error) {
  fail(ErrorCode::kOutOfMemory, "could not reserve ", bytes, " bytes of ", what, " (",
       std::system_category().message(error), "); lower maxBytes");
}

#ifdef _WIN32

size_t systemPageBytes() { return 4096; }

void dropPages(std::byte* start, size_t bytes) {
  // Taking a range out of the working set frees its memory, once its contents need not be kept.
  VirtualAlloc(start, bytes, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(start, bytes);
}

#else

size_t systemPageBytes() { return sysconf(_SC_PAGESIZE); }

void dropPages(std::byte* start, size_t bytes) {
#ifdef __APPLE__
  madvise(start, bytes, MADV_FREE);
#else
  madvise(start, bytes, MADV_DONTNEED);
#endif
}

#endif

}  // namespace

#ifdef _WIN32

Mapping::Mapping(size_t bytes)
    : data_(static_cast<std::byte*>(VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_READWRITE))),
      size_(bytes) {
  if (data_ == nullptr) failToGet(bytes, "address space", static_cast<int>(GetLastError()));
}

Mapping::~Mapping() { VirtualFree(data_, 0, MEM_RELEASE); }

void Mapping::hold(size_t offset, size_t bytes) {
  if (bytes > 0 && VirtualAlloc(data_ + offset, bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr)
    failToGet(bytes, "memory", static_cast<int>(GetLastError()));
}

#else

Mapping::Mapping(size_t bytes) : size_(bytes) {
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) failToGet(bytes, "address space", errno);
  data_ = static_cast<std::byte*>(data);
#ifdef MADV_HUGEPAGE
  // Huge pages spare a decode a TLB miss per head and page. The start is left out, so that small caches stay
  // small.
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes > kHugePage) madvise(data_ + kHugePage, bytes - kHugePage, MADV_HUGEPAGE);
#endif
}

Mapping::~Mapping() { munmap(data_, size_); }

// The system supplies memory at the first touch.
void Mapping::hold(size_t /*offset*/, size_t /*bytes*/) {}

#endif

void dropUnneeded(const std::byte* begin, const std::byte* end) noexcept {
  const auto pastPage = [](const std::byte* at) {
    return reinterpret_cast<uintptr_t>(at) % systemPageBytes();
  };
  const size_t skipped = (systemPageBytes() - pastPage(begin)) % systemPageBytes();
  const ptrdiff_t bytes = end - begin - static_cast<ptrdiff_t>(skipped + pastPage(end));
  if (bytes <= 0) return;
#ifdef _WIN32
  VirtualUnlock(const_cast<std::byte*>(begin + skipped), bytes);
#else
  madvise(const_cast<std::byte*>(begin + skipped), bytes, MADV_DONTNEED);
#endif
}

void Mapping::discard(size_t offset, size_t bytes) noexcept {
  const size_t unit = systemPageBytes();
  const size_t begin = (offset + unit - 1) / unit * unit;
  const size_t end = (offset + bytes) / unit * unit;
  if (begin < end) dropPages(data_ + begin, end - begin);
}

}  // namespace pagewise
