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

  // `guess` is the share of conversations that is taken to come back in each bucket, until that is seen.
  explicit ReturnRate(double guess) : guess_(guess) {}

  void fellSilent() { ++silent_[0]; }
  // A silent conversation has reached this bucket, or with kBuckets has passed the last.
  void reached(int bucket);
  void cameBack(uint64_t age);
  // It turns out to have been counted twice.
  void withdraw(uint64_t age) { --silent_[bucketOf(age)]; }
  void tick();

  // The returns that can be expected for each tick of waiting, if one waits as long as is best. It never
  // rises with age, and is never zero.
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
