#include "cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <system_error>
#include <utility>

#include "cpu/cpu_limit.h"
#include "cpu/spin.h"

namespace pagewise::cpu {
namespace {

// About twice what it costs to wake a sleeping thread.
constexpr std::chrono::microseconds kSpinTime{100};

// The pool's lock is held for nanoseconds, far less than a sleep in the kernel takes.
void lockSoon(std::unique_lock<std::mutex>& lock) {
  for (int tries = 0; tries < 64; ++tries) {
    if (lock.try_lock()) return;
    relax();
  }
  lock.lock();
}

}  // namespace

struct ThreadPool::Loop {
  Call call;
  const void* task;
  size_t count;
  int seats;  // helpers that may still join; guarded by the pool's lock
  std::atomic<size_t> next = 0;
  std::atomic<int> helpers = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure = nullptr;

  bool wantsHelp() const { return seats > 0 && next.load(std::memory_order_relaxed) < count; }

  bool runOne() {
    const size_t index = next.fetch_add(1, std::memory_order_relaxed);
    if (index >= count) return false;
    try {
      call(task, index);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
      next = count;
    }
    return true;
  }
};

ThreadPool& ThreadPool::shared() {
  // Never destroyed: the process may exit while workers are busy.
  static auto* const pool = new ThreadPool(cpuLimit());
  return *pool;
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::submit(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  if (workers_.empty()) workers_.emplace_back([this] { work(); });
  jobs_.push_back(std::move(job));
  jobsWaiting_ = true;
  recruit(lock);
}

void ThreadPool::share(size_t count, int threads, Call call, const void* task) {
  Loop loop{call, task, count, static_cast<int>(std::min<size_t>(std::min(threads, size_), count)) - 1};
  std::unique_lock lock(mutex_, std::defer_lock);
  lockSoon(lock);
  loops_.push_back(&loop);
  recruit(lock);

  while (loop.runOne()) {
  }

  lockSoon(lock);
  std::erase(loops_, &loop);
  lock.unlock();
  spinUntil([&] { return loop.helpers.load(std::memory_order_acquire) == 0; });
  if (loop.failure) std::rethrow_exception(loop.failure);
}

// Finds a thread for each job and seat, and unlocks.
void ThreadPool::recruit(std::unique_lock<std::mutex>& lock) {
  int wanted = static_cast<int>(jobs_.size()) - spinning_;
  for (const Loop* loop : loops_) wanted += loop->wantsHelp() ? loop->seats : 0;
  const int sleepers = std::min(wanted, sleeping_);
  try {
    for (int i = sleepers; i < wanted && std::cmp_less(workers_.size(), size_); ++i) {
      workers_.emplace_back([this] { work(); });
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads we have will do the work
  }
  lock.unlock();
  announcements_.fetch_add(1, std::memory_order_release);
  for (int i = 0; i < sleepers; ++i) wake_.notify_one();
}

void ThreadPool::work() {
  std::unique_lock lock(mutex_);
  bool maySpin = true;
  while (!stopping_ || !jobs_.empty()) {
    if (runJob(lock) || helpLoop(lock)) {
      maySpin = true;
    } else if (maySpin && spinning_ < size_ - 1) {  // one core is left to the caller
      maySpin = spin(lock);
    } else {
      ++sleeping_;
      wake_.wait(lock);
      --sleeping_;
      maySpin = true;
    }
  }
}

bool ThreadPool::runJob(std::unique_lock<std::mutex>& lock) {
  if (jobs_.empty()) return false;
  {
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    jobsWaiting_ = !jobs_.empty();
    lock.unlock();
    job();
  }
  lockSoon(lock);
  return true;
}

bool ThreadPool::helpLoop(std::unique_lock<std::mutex>& lock) {
  const auto found = std::ranges::find_if(loops_, &Loop::wantsHelp);
  if (found == loops_.end()) return false;
  Loop& loop = **found;
  --loop.seats;
  loop.helpers.fetch_add(1, std::memory_order_relaxed);
  lock.unlock();
  // A waiting job comes first, so that a decode does not queue behind the whole of a long prefill.
  while (loop.runOne() && !jobsWaiting_.load(std::memory_order_relaxed)) {
  }
  lockSoon(lock);
  ++loop.seats;
  loop.helpers.fetch_sub(1, std::memory_order_release);
  return true;
}

// Returns whether work was announced in time.
bool ThreadPool::spin(std::unique_lock<std::mutex>& lock) {
  const uint64_t seen = announcements_.load(std::memory_order_relaxed);
  ++spinning_;
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  bool announced = false;
  while (!announced && std::chrono::steady_clock::now() < deadline) {
    relax();
    announced = announcements_.load(std::memory_order_acquire) != seen;
  }
  lockSoon(lock);
  --spinning_;
  return announced;
}

}  // namespace pagewise::cpu
