#include "test/support/failing_new.h"

#include <cstdlib>
#include <new>

namespace {

constexpr int kNoLimit = -1;
thread_local int successesLeft = kNoLimit;
thread_local bool failed = false;

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  if (successesLeft == 0) return failed = true, nullptr;
  if (successesLeft != kNoLimit) --successesLeft;
  return std::malloc(bytes == 0 ? 1 : bytes);
}

void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace pagewise::test {

FailingNew::FailingNew(int successes) { successesLeft = successes, failed = false; }
FailingNew::~FailingNew() { successesLeft = kNoLimit; }
bool FailingNew::hasFailed() { return failed; }

}  // namespace pagewise::test
