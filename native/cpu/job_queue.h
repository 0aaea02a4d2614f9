#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>

namespace pagewise::cpu {

// Jobs that wait for a thread, oldest first, which can also be searched by size. A job's rank is the number
// of binary digits of its work.
class JobQueue {
 public:
  static constexpr int kRanks = 63;

  struct Job {
    std::function<void()> run;
    int rank;
    uint64_t number;
  };

  void push(std::function<void()> run, double work);

  // These two take no lock.
  size_t size() const { return size_.load(std::memory_order_relaxed); }
  bool hasBelow(int rank) const { return ranksBelow(rank) != 0; }

  // The oldest job below the rank. It never waits, so it also gives nothing while another thread holds the
  // lock.
  std::optional<Job> tryPopBelow(int rank);

 private:
  uint64_t ranksBelow(int rank) const { return rank <= 0 ? 0 : ranks_.load() & ((uint64_t{1} << rank) - 1); }

  alignas(64) std::atomic<uint64_t> ranks_ = 0;  // a bit for each that has a job
  std::atomic<size_t> size_ = 0;
  alignas(64) std::mutex mutex_;
  uint64_t pushed_ = 0;
  std::array<std::list<Job>, kRanks> jobs_;
};

}  // namespace pagewise::cpu
