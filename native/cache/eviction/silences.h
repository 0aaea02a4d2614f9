// A histogram of how long conversations of one kind stay silent. Ages are in ticks of TurnHistory's clock,
// and are counted in buckets that widen by half an octave each.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace pagewise {

class Silences {
 public:
  static constexpr int kBuckets = 24;
  static constexpr std::array<uint64_t, kBuckets + 1> kBucketStarts = {
      0,   2,   4,   6,   8,   12,   16,   24,   32,   48,   64,   96,  128,
      192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192};
  // Nothing is learnt of longer silences.
  static constexpr uint64_t kOldest = kBucketStarts.back();

  static int bucketOf(uint64_t age) {
    return static_cast<int>(std::ranges::upper_bound(kBucketStarts, age) - kBucketStarts.begin()) - 1;
  }
  static double widthOf(int bucket) {
    return static_cast<double>(kBucketStarts[bucket + 1] - kBucketStarts[bucket]);
  }

  // With an age, it was counted as another kind until now.
  void fellSilent(uint64_t age = 0) { ++silent_[bucketOf(age)]; }
  // Takes back a `fellSilent`, for a conversation that turns out to have been counted twice.
  void withdraw(uint64_t age) { --silent_[bucketOf(age)]; }

  // A silent conversation has reached this bucket, or with kBuckets has passed the last.
  void reached(int bucket) {
    --silent_[bucket - 1];
    if (bucket < kBuckets) ++silent_[bucket];
  }

  void cameBack(uint64_t age) {
    const int bucket = bucketOf(age);
    --silent_[bucket];
    ++returns_[bucket];
    // Counts the tick in which it came back as waited too, so that returns never outnumber ticks.
    ++ticksWaited_[bucket];
  }

  void tick() {
    for (int bucket = 0; bucket < kBuckets; ++bucket) {
      ticksWaited_[bucket] += silent_[bucket];
      if (ticksWaited_[bucket] < kRememberedConversations * widthOf(bucket)) continue;
      ticksWaited_[bucket] /= 2;
      returns_[bucket] /= 2;
    }
  }

  double returns(int bucket) const { return returns_[bucket]; }
  double ticksWaited(int bucket) const { return ticksWaited_[bucket]; }

 private:
  // A bucket halves its counts when it has seen this many, so that it follows a change in the traffic.
  static constexpr double kRememberedConversations = 512;

  std::array<int, kBuckets> silent_{};
  std::array<double, kBuckets> returns_{};
  std::array<double, kBuckets> ticksWaited_{};
};

}  // namespace pagewise
