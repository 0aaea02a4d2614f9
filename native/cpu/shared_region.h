#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>

#include "cpu/executor.h"

namespace pagewise::cpu {

// Where one owner offers a region to helpers, one region after another. It outlives them all, so a helper may
// look at it at any time. Entering, claiming a task and leaving are one atomic addition each.
//
// Tasks are claimed in order, so a task only ever waits for tasks that are already running.
class SharedRegion {
 public:
  // The owner calls open, work and close, in that order.
  void open(Region region, int seats);
  // Runs tasks until none is left to claim, or until `goesOn`, which is asked before each claim, says no.
  template <class Condition>
  void work(const Condition& goesOn) {
    size_t finishedStages = 0;
    while (goesOn() && runNext(finishedStages)) {
    }
  }
  // Returns when the helpers have left, with null or with what the first task that failed threw.
  [[nodiscard]] std::exception_ptr close();

  bool wantsHelp() const {
    return seats_.load(std::memory_order_relaxed) > 0 && unclaimed_.load(std::memory_order_relaxed) > 0;
  }
  int helpers() const {
    return offered_.load(std::memory_order_relaxed) - seats_.load(std::memory_order_relaxed);
  }

  // Runs tasks if the region has a free seat, which is room for one more helper. A helper that tries in vain
  // makes a seat look taken for a moment, so callers must check `wantsHelp` again afterwards.
  template <class Condition>
  void help(const Condition& goesOn) {
    if (seats_.fetch_sub(1, std::memory_order_acquire) > 0) work(goesOn);
    seats_.fetch_add(1, std::memory_order_release);
  }

 private:
  static constexpr size_t kNoFailure = SIZE_MAX;

  bool runNext(size_t& finishedStages);
  void fail(size_t task);

  // One cache line has all that a claim needs. Helpers read the plain members only while they have a seat.
  // `seats_` counts the free ones. Once the region is closed, it is minus the helpers that have yet to leave.
  alignas(64) std::atomic<int> seats_ = 0;
  std::atomic<int> offered_ = 0;
  std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<size_t> firstFailed_ = kNoFailure;
  Region region_;
  size_t tasks_ = 0;
  size_t awaitedStages_ = 0;

  // On a cache line of its own, since waiting tasks poll it.
  alignas(64) std::atomic<size_t> finished_[kMostStages] = {};

  std::mutex failureMutex_;
  std::exception_ptr failure_;
};

}  // namespace pagewise::cpu
