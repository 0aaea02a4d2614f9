#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "cpu/executor.h"

namespace pagewise::cpu {

// Workers start when first needed. An idle one spins briefly, since the next layer's call often follows at
// once, and then sleeps.
class ThreadPool final : public Executor {
 public:
  explicit ThreadPool(int size) : size_(size) {}
  ~ThreadPool() override;

  // The process's pool, as large as its CPU limit.
  static ThreadPool& shared();

  int size() const { return size_; }

  // Runs `job` on a worker. It may call forEach, and must not throw.
  void submit(std::function<void()> job);

 private:
  struct Loop;

  void share(size_t count, int threads, Call call, const void* task) override;
  void recruit(std::unique_lock<std::mutex>& lock);
  void work();
  bool runJob(std::unique_lock<std::mutex>& lock);
  bool helpLoop(std::unique_lock<std::mutex>& lock);
  bool spin(std::unique_lock<std::mutex>& lock);

  const int size_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
  std::vector<Loop*> loops_;
  std::deque<std::function<void()>> jobs_;
  int spinning_ = 0;
  int sleeping_ = 0;
  bool stopping_ = false;
  std::atomic<bool> jobsWaiting_ = false;
  alignas(64) std::atomic<uint64_t> announcements_ = 0;
};

}  // namespace pagewise::cpu
