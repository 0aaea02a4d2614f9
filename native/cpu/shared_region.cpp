#include "cpu/shared_region.h"

#include <algorithm>
#include <utility>

#include "cpu/spin.h"

namespace pagewise::cpu {

void SharedRegion::open(Region region, int seats) {
  size_t awaited = 0;
  for (const Stage& stage : region) awaited = std::max(awaited, stage.count > 0 ? stage.waitsFor : 0);
  for (size_t stage = 0; stage < awaited; ++stage) finished_[stage].store(0, std::memory_order_relaxed);
  region_ = region;
  tasks_ = tasksIn(region);
  awaitedStages_ = awaited;
  firstFailed_.store(kNoFailure, std::memory_order_relaxed);
  unclaimed_.store(static_cast<int64_t>(tasks_), std::memory_order_relaxed);
  offered_.store(seats, std::memory_order_relaxed);
  // Added and not stored: a helper that came too late for the last region may have taken 1 off, and will add
  // it back.
  seats_.fetch_add(seats, std::memory_order_release);
}

std::exception_ptr SharedRegion::close() {
  seats_.fetch_sub(offered_.load(std::memory_order_relaxed), std::memory_order_relaxed);
  spinUntil([&] { return seats_.load(std::memory_order_acquire) == 0; });
  if (firstFailed_.load(std::memory_order_relaxed) == kNoFailure) return nullptr;
  return std::exchange(failure_, nullptr);
}

bool SharedRegion::runNext(size_t& finishedStages) {
  const int64_t left = unclaimed_.fetch_sub(1, std::memory_order_relaxed);
  if (left <= 0) return false;
  const Region region = region_;
  const size_t task = tasks_ - left;
  size_t stage = 0;
  size_t index = task;
  for (; index >= region[stage].count; ++stage) index -= region[stage].count;
  const bool isAwaited = stage < awaitedStages_;

  for (; finishedStages < region[stage].waitsFor; ++finishedStages) {
    const size_t count = region[finishedStages].count;
    spinUntil([&] { return finished_[finishedStages].load(std::memory_order_acquire) == count; });
  }
  try {
    if (task < firstFailed_.load(std::memory_order_relaxed)) region[stage].call(region[stage].task, index);
  } catch (...) {
    fail(task);
  }
  if (isAwaited) finished_[stage].fetch_add(1, std::memory_order_release);
  return left > 1;
}

// Earlier tasks have been claimed and still run, so the failure that is kept does not depend on timing.
void SharedRegion::fail(size_t task) {
  unclaimed_.store(0, std::memory_order_relaxed);
  const std::lock_guard lock(failureMutex_);
  if (task > firstFailed_.load(std::memory_order_relaxed)) return;
  firstFailed_.store(task, std::memory_order_relaxed);
  failure_ = std::current_exception();
}

}  // namespace pagewise::cpu
