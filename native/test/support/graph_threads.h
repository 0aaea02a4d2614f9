#pragma once

#include <barrier>
#include <functional>
#include <thread>
#include <vector>

#include "cpu/borrowed_threads.h"

namespace pagewise::test {

// Stands in for ggml: `threads` threads enter each of `nodes` operators together, and meet after each. The
// caller is thread 0. Returns how many of the bodies threw.
inline int runNodes(int threads, int nodes, const std::function<void(cpu::Executor&, int node)>& body) {
  cpu::BorrowedThreads borrowed;
  std::barrier nodeDone(threads);
  std::atomic<int> failures = 0;
  const auto work = [&](int index) {
    for (int node = 0; node < nodes; ++node) {
      try {
        borrowed.enter(index, threads, [&] { body(borrowed, node); });
      } catch (const std::exception&) {
        ++failures;
      }
      nodeDone.arrive_and_wait();
    }
  };
  std::vector<std::thread> others;
  for (int index = 1; index < threads; ++index) others.emplace_back(work, index);
  work(0);
  for (std::thread& thread : others) thread.join();
  return failures;
}

}  // namespace pagewise::test
