#pragma once

#include <functional>
#include <memory>

#include "cpu/thread_pool.h"

namespace pagewise {

// Runs jobs on the pool one at a time, in order. Jobs must not throw.
class Strand {
 public:
  // `work` is as for ThreadPool::submit.
  void post(cpu::ThreadPool& pool, std::function<void()> job, double work);
  // Returns when every job has run. The caller runs those that have not started, so it never waits for a
  // worker to come free.
  void drain();

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
};

}  // namespace pagewise
