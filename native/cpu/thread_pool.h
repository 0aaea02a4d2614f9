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

namespace pagewise::cpu {

// Workers start when first needed. An idle one spins briefly, since the next layer's call often follows at
// once, and then sleeps.
class ThreadPool {
 public:
  explicit ThreadPool(int size) : size_(size) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // The process's pool, as large as its CPU limit.
  static ThreadPool& shared();

  int size() const { return size_; }

  // Calls task(0) to task(count - 1) on at most `threads` threads, the caller among them, and returns when
  // all have finished. If a task throws, later ones are skipped and the exception is rethrown here.
  template <class Task>
  void forEach(size_t count, int threads, const Task& task) {
    if (count > 1 && threads > 1 && size_ > 1) {
      share(count, threads, [](const void* self, size_t i) { (*static_cast<const Task*>(self))(i); }, &task);
    } else {
      for (size_t i = 0; i < count; ++i) task(i);
    }
  }

  // Runs `job` on a worker. It may call forEach, and must not throw.
  void submit(std::function<void()> job);

 private:
  struct Loop;
  using Call = void (*)(const void*, size_t);

  void share(size_t count, int threads, Call call, const void* task);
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
