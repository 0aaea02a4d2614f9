#include "cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <thread>
#include <utility>

#include "cpu/cpu_limit.h"
#include "cpu/shared_region.h"
#include "cpu/spin.h"
#include "error.h"

namespace pagewise::cpu {
namespace {

// About twice what it costs to wake a sleeping thread.
constexpr std::chrono::microseconds kSpinTime{100};
// Each thread that wakes up wakes this many more, so that no caller makes a system call for every core.
constexpr int kWakesPerThread = 2;
// A job interrupts one that is more than this many ranks above it: always at an eighth of the work, and never
// at a quarter. That also bounds how deeply jobs nest.
constexpr int kRanksApart = 2;

// The rank of the job that this thread is running.
thread_local int runningRank = 0;

}  // namespace

struct ThreadPool::Slot {
  SharedRegion region;
  alignas(64) std::atomic<bool> taken = false;
};

struct alignas(64) ThreadPool::Worker {
  std::atomic<bool> asleep = false;  // whoever clears it counts the worker as awake
  std::mutex mutex;
  std::condition_variable woken;
  std::thread thread;
};

// A slot for each worker's job and one that interrupts it, and some for the threads of the program.
ThreadPool::ThreadPool(int size) : size_(size), slots_(2 * size + 16), workers_(size) {}

ThreadPool& ThreadPool::shared() {
  // Never destroyed: the process may exit while workers are busy.
  static auto* const pool = new ThreadPool(cpuLimit());
  return *pool;
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(startMutex_);
    stopping_ = true;
  }
  ++announcements_;
  for (int i = 0; i < started_; ++i) wake(workers_[i]);
  for (int i = 0; i < started_; ++i) workers_[i].thread.join();
}

void ThreadPool::submit(std::function<void()> job, double work) {
  startWorkers(1);
  jobs_.push(std::move(job), work);
  announce(1);
}

void ThreadPool::run(Region region, int threads) {
  const int seats = static_cast<int>(std::min<size_t>(std::clamp(threads, 1, size_), tasksIn(region))) - 1;
  // With no slot left there are more callers than cores, and helpers would gain nothing.
  Slot* slot = seats > 0 ? takeSlot() : nullptr;
  if (slot == nullptr) return runAlone(region, [&] { runShorterJobs(); });

  slot->region.open(region, seats);
  announce(seats);
  slot->region.work([&] {
    runShorterJobs();
    return true;
  });
  const std::exception_ptr failure = slot->region.close();
  wanted_ -= seats;
  slot->taken.store(false, std::memory_order_release);
  if (failure) std::rethrow_exception(failure);
}

ThreadPool::Slot* ThreadPool::takeSlot() {
  for (size_t i = 0; i < slots_.size(); ++i) {
    std::atomic<bool>& taken = slots_[i].taken;
    if (taken.load(std::memory_order_relaxed) || taken.exchange(true, std::memory_order_acquire)) continue;
    for (size_t used = slotsUsed_; used <= i && !slotsUsed_.compare_exchange_weak(used, i + 1);) {
    }
    return &slots_[i];
  }
  return nullptr;
}

// Tells the workers of work for this many more of them.
void ThreadPool::announce(int threads) {
  const int wanted = wanted_ += threads;
  ++announcements_;
  wakeSome();
  // If no more threads can be started, the present ones do the work.
  ignoringFailure([&] { startWorkers(std::min(wanted, size_)); });
}

void ThreadPool::startWorkers(int count) {
  if (started_ >= count) return;
  const std::lock_guard lock(startMutex_);
  for (int index = started_; index < count && !stopping_; ++index) {
    workers_[index].thread = std::thread([this, index] { work(index); });
    ++awake_;
    ++started_;
  }
}

void ThreadPool::wakeSome() {
  const int started = started_;
  for (int i = 0, woken = 0; i < started && woken < kWakesPerThread; ++i) {
    if (awake_ >= std::min(wanted_.load(), started)) return;
    woken += wake(workers_[i]) ? 1 : 0;
  }
}

bool ThreadPool::wake(Worker& worker) {
  if (!worker.asleep || !worker.asleep.exchange(false)) return false;
  ++awake_;
  // Taking the lock ensures that the worker is either before its test of the flag, or waiting, so no wake-up
  // is lost.
  std::unique_lock(worker.mutex).unlock();
  worker.woken.notify_one();
  return true;
}

void ThreadPool::work(int index) {
  using Clock = std::chrono::steady_clock;
  // It must not fall asleep before `started_` counts it, or nobody would wake it.
  spinUntil([&] { return started_ > index; });
  const auto takesCallersCore = [&] { return index == size_ - 1 && awake_ == size_ && wanted_ == 0; };
  std::optional<Clock::time_point> bedtime;
  for (;;) {
    const uint64_t seen = announcements_;
    if (jobs_.hasBelow(JobQueue::kRanks)) {
      if (std::optional<JobQueue::Job> job = jobs_.tryPopBelow(JobQueue::kRanks)) {
        runJob(std::move(*job));
        bedtime.reset();
      } else {
        std::this_thread::yield();
      }
    } else if (SharedRegion* region = neediest(nullptr)) {
      help(*region, seen);
      bedtime.reset();
    } else if (stopping_) {
      return;
    } else {
      // Only work of its own resets the time to sleep, so workers that are not needed fall asleep.
      if (!bedtime) bedtime = Clock::now() + kSpinTime;
      while (announcements_ == seen && Clock::now() < *bedtime && !takesCallersCore()) relax();
      if (announcements_ != seen) continue;
      sleep(workers_[index], seen);
      bedtime.reset();
    }
  }
}

void ThreadPool::runJob(JobQueue::Job job) {
  const int outer = std::exchange(runningRank, job.rank);
  std::exchange(job.run, nullptr)();
  runningRank = outer;
  --wanted_;
}

// Runs only as many as are waiting now, so that a stream of short jobs cannot starve the longer one.
void ThreadPool::runShorterJobs() {
  size_t left = jobs_.size();
  if (left == 0) return;
  for (const int rank = runningRank - kRanksApart; left > 0 && jobs_.hasBelow(rank);) {
    if (std::optional<JobQueue::Job> job = jobs_.tryPopBelow(rank)) {
      runJob(std::move(*job));
      --left;
    } else {
      std::this_thread::yield();
    }
  }
}

// Of the regions that want help, the one with the fewest helpers.
SharedRegion* ThreadPool::neediest(const SharedRegion* besides) {
  SharedRegion* found = nullptr;
  for (size_t i = slotsUsed_; i-- > 0;) {
    SharedRegion& region = slots_[i].region;
    if (&region == besides || !region.wantsHelp()) continue;
    if (found == nullptr || region.helpers() < found->helpers()) found = &region;
  }
  return found;
}

// A helper leaves after any task for a waiting job, or for a new region that has fewer helpers.
void ThreadPool::help(SharedRegion& region, uint64_t seen) {
  bool isFirst = true;
  region.help([&] {
    if (std::exchange(isFirst, false)) return true;
    if (jobs_.size() > 0) return false;
    if (const uint64_t now = announcements_; std::exchange(seen, now) == now) return true;
    const SharedRegion* other = neediest(&region);
    return other == nullptr || other->helpers() >= region.helpers();
  });
}

// A caller announces and then counts who is awake; a worker counts itself out and then looks for
// announcements. So one of the two sees the other.
void ThreadPool::sleep(Worker& self, uint64_t seen) {
  self.asleep = true;
  --awake_;
  if (announcements_ != seen) {
    if (self.asleep.exchange(false)) ++awake_;
  } else {
    std::unique_lock lock(self.mutex);
    self.woken.wait(lock, [&] { return !self.asleep; });
  }
  wakeSome();
}

}  // namespace pagewise::cpu
