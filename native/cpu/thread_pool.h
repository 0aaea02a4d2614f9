#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "cpu/executor.h"
#include "cpu/job_queue.h"

namespace pagewise::cpu {

class SharedRegion;

// Workers start when first needed. An idle one spins briefly, since the next layer's call often follows at
// once, and then sleeps. A worker that is awake finds, helps and leaves a region without a lock.
class ThreadPool final : public Executor {
 public:
  explicit ThreadPool(int size);
  ~ThreadPool() override;

  // The process's pool, as large as its CPU limit.
  static ThreadPool& shared();

  int size() const { return size_; }

  void run(Region region, int threads) override;

  // Runs `job` on a worker. It may run regions, and must not throw. Between their tasks its thread runs any
  // waiting jobs of much less `work`, so a job that must not be interrupted gives 0.
  void submit(std::function<void()> job, double work);

 private:
  struct Slot;
  struct Worker;

  Slot* takeSlot();
  void announce(int threads);
  void startWorkers(int count);
  void wakeSome();
  bool wake(Worker& worker);

  void work(int index);
  void runJob(JobQueue::Job job);
  void runShorterJobs();
  SharedRegion* neediest(const SharedRegion* besides);
  void help(SharedRegion& region, uint64_t seen);
  void sleep(Worker& self, uint64_t seen);

  const int size_;
  std::vector<Slot> slots_;
  std::vector<Worker> workers_;
  std::atomic<size_t> slotsUsed_ = 0;  // the most so far
  std::atomic<int> started_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex startMutex_;
  JobQueue jobs_;

  // A worker for each unfinished job and each seat of an open region.
  alignas(64) std::atomic<int> wanted_ = 0;
  std::atomic<int> awake_ = 0;
  alignas(64) std::atomic<uint64_t> announcements_ = 0;  // what idle workers poll
};

}  // namespace pagewise::cpu
