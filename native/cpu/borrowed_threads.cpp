#include "cpu/borrowed_threads.h"

#include <algorithm>

#include "cpu/spin.h"

namespace pagewise::cpu {

void BorrowedThreads::run(Region region, int threads) {
  const int seats = static_cast<int>(std::min<size_t>(std::max(1, threads), tasksIn(region))) - 1;
  if (seats <= 0) return runAlone(region, [] {});
  region_.open(region, seats);
  opened_.fetch_add(1, std::memory_order_release);
  region_.work([] { return true; });
  if (const std::exception_ptr failure = region_.close()) std::rethrow_exception(failure);
}

void BorrowedThreads::help() {
  while (leaving_.load(std::memory_order_acquire) == 0) {
    const uint64_t seen = opened_.load(std::memory_order_acquire);
    while (region_.wantsHelp()) region_.help([] { return true; });
    spinUntil([&] {
      return leaving_.load(std::memory_order_relaxed) > 0 || opened_.load(std::memory_order_relaxed) != seen;
    });
  }
  leaving_.fetch_sub(1, std::memory_order_relaxed);
}

void BorrowedThreads::dismiss(int threads) { leaving_.store(threads - 1, std::memory_order_release); }

}  // namespace pagewise::cpu
