#pragma once

#include <atomic>
#include <exception>

#include "cpu/executor.h"

namespace pagewise::cpu {

// Runs loops on another runtime's threads, which all enter one function together, as ggml's enter a custom
// operator. A pool of our own would compete with them for the cores.
class BorrowedThreads final : public Executor {
 public:
  // Each of `threads` threads calls this with its own index. Thread 0 runs `body` and throws what it throws.
  // The others run tasks of its loops, which must not nest, until it ends. No thread may enter again before
  // all have returned.
  template <class Body>
  void enter(int index, int threads, const Body& body) {
    if (index != 0) return help(index);
    try {
      body();
    } catch (...) {
      dismiss(threads);
      throw;
    }
    dismiss(threads);
  }

 private:
  void share(size_t count, int threads, Call call, const void* task) override;
  void help(int index);
  void runTasks(int index);
  void dismiss(int threads);

  // The current loop. A thread reads these only while it holds one of its tasks.
  Call call_ = nullptr;
  const void* task_ = nullptr;
  size_t count_ = 0;
  std::exception_ptr failure_;

  std::atomic<int> loopThreads_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<size_t> unclaimed_ = 0;
  std::atomic<int> leaving_ = 0;  // helpers that have yet to see that the body has ended
  // Apart from what idle helpers poll.
  alignas(64) std::atomic<size_t> unfinished_ = 0;
};

}  // namespace pagewise::cpu
