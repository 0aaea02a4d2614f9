#pragma once

#include <atomic>

#include "cpu/shared_region.h"

namespace pagewise::cpu {

// Runs regions on another runtime's threads, which all enter one function together, as ggml's enter a custom
// operator. A pool of our own would compete with them for the cores.
class BorrowedThreads final : public Executor {
 public:
  // Each of `threads` threads calls this with its own index. Thread 0 runs `body` and throws what it throws.
  // The others run tasks of its regions, which must not nest, until it ends. No thread may enter again before
  // all have returned.
  template <class Body>
  void enter(int index, int threads, const Body& body) {
    if (index != 0) return help();
    try {
      body();
    } catch (...) {
      dismiss(threads);
      throw;
    }
    dismiss(threads);
  }

  void run(Region region, int threads) override;

 private:
  void help();
  void dismiss(int threads);

  SharedRegion region_;
  // What idle helpers poll.
  alignas(64) std::atomic<uint64_t> opened_ = 0;
  std::atomic<int> leaving_ = 0;  // helpers that have yet to see that the body has ended
};

}  // namespace pagewise::cpu
