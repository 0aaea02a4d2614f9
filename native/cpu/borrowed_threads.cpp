#include "cpu/borrowed_threads.h"

#include <utility>

#include "cpu/spin.h"

namespace pagewise::cpu {

void BorrowedThreads::share(size_t count, int threads, Call call, const void* task) {
  call_ = call;
  task_ = task;
  count_ = count;
  loopThreads_.store(threads, std::memory_order_relaxed);
  failed_.store(false, std::memory_order_relaxed);
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_.store(count, std::memory_order_release);
  runTasks(0);
  spinUntil([&] { return unfinished_.load(std::memory_order_acquire) == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

// A helper that stalls just before its claim may take a task of the next loop instead. That is safe, since it
// reads the loop only after the claim. It can only put a loop over its thread limit for that one task.
void BorrowedThreads::runTasks(int index) {
  size_t left = unclaimed_.load(std::memory_order_acquire);
  while (left > 0 && index < loopThreads_.load(std::memory_order_relaxed)) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) continue;
    try {
      if (!failed_.load(std::memory_order_relaxed)) call_(task_, count_ - left);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    unfinished_.fetch_sub(1, std::memory_order_release);
    left = unclaimed_.load(std::memory_order_acquire);
  }
}

void BorrowedThreads::help(int index) {
  while (leaving_.load(std::memory_order_acquire) == 0) {
    runTasks(index);
    spinUntil([&] {
      return leaving_.load(std::memory_order_relaxed) > 0 ||
             (unclaimed_.load(std::memory_order_relaxed) > 0 &&
              index < loopThreads_.load(std::memory_order_relaxed));
    });
  }
  leaving_.fetch_sub(1, std::memory_order_relaxed);
}

void BorrowedThreads::dismiss(int threads) { leaving_.store(threads - 1, std::memory_order_release); }

}  // namespace pagewise::cpu
