#include "cpu/job_queue.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace pagewise::cpu {

void JobQueue::push(std::function<void()> run, double work) {
  const auto rank = static_cast<int>(std::bit_width(static_cast<uint64_t>(std::clamp(work, 0.0, 0x1p61))));
  const std::lock_guard lock(mutex_);
  jobs_[rank].push_back({std::move(run), rank, pushed_++});
  ++size_;
  ranks_ |= uint64_t{1} << rank;
}

std::optional<JobQueue::Job> JobQueue::tryPopBelow(int rank) {
  if (!hasBelow(rank)) return std::nullopt;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return std::nullopt;
  std::list<Job>* oldest = nullptr;
  for (uint64_t ranks = ranksBelow(rank); ranks != 0; ranks &= ranks - 1) {
    std::list<Job>& jobs = jobs_[std::countr_zero(ranks)];
    if (oldest == nullptr || jobs.front().number < oldest->front().number) oldest = &jobs;
  }
  if (oldest == nullptr) return std::nullopt;
  Job job = std::move(oldest->front());
  oldest->pop_front();
  --size_;
  if (oldest->empty()) ranks_ &= ~(uint64_t{1} << job.rank);
  return job;
}

}  // namespace pagewise::cpu
