#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "cpu/thread_pool.h"

namespace pagewise {

// Runs jobs on the pool one at a time, in order. Jobs must not throw.
class Strand {
 public:
  void post(cpu::ThreadPool& pool, std::function<void()> job);
  // Returns when every job has run. The caller runs those that have not started, so it never waits for
  // other strands.
  void drain();

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable idle;
    std::deque<std::function<void()>> jobs;
    bool scheduled = false;
    bool running = false;

    void runAll(std::unique_lock<std::mutex>& lock);
  };

  std::shared_ptr<Queue> queue_;
};

}  // namespace pagewise
