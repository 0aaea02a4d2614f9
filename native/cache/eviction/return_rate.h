#pragma once

#include <array>
#include <cstdint>

namespace pagewise {

// How soon conversations of one kind come back, by how long they have been silent. Ages are in ticks of
// TurnHistory's clock, and are counted in buckets that widen by half an octave each.
class ReturnRate {
 public:
  static constexpr int kBuckets = 24;
  static constexpr std::array<uint64_t, kBuckets + 1> kBucketStarts = {
      0,   2,   4,   6,   8,   12,   16,   24,   32,   48,   64,   96,  128,
      192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192};
  // Nothing is learnt of longer silences.
  static constexpr uint64_t kOldest = kBucketStarts.back();

  // `guess` is the prior: the share of conversations assumed to come back in each bucket, before any is seen.
  explicit ReturnRate(double guess) : guess_(guess) {}

  void fellSilent() { ++silent_[0]; }
  // A silent conversation has reached this bucket, or with kBuckets has passed the last.
  void reached(int bucket);
  void cameBack(uint64_t age);
  // Takes back a `fellSilent`, for a conversation that turns out to have been counted twice.
  void withdraw(uint64_t age) { --silent_[bucketOf(age)]; }
  void tick();

  // The returns expected for each tick that an item of this age is kept, if it is then kept for the length of
  // time that makes this highest. It never rises with age, and is never zero.
  double at(uint64_t age);

 private:
  static int bucketOf(uint64_t age);
  void update();

  double guess_;
  std::array<int, kBuckets> silent_{};
  std::array<double, kBuckets> returns_{};
  std::array<double, kBuckets> ticksWaited_{};
  std::array<double, kBuckets> rates_{};
  bool isStale_ = true;
};

}  // namespace pagewise
