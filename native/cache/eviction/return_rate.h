// How soon owners of one kind come back, learnt from a histogram of their silences. Ages are in ticks of
// TurnHistory's clock, and are counted in buckets that widen by half an octave each.
#pragma once

#include <array>
#include <cstdint>

namespace pagewise {

class ReturnRate {
 public:
  static constexpr int kBuckets = 24;
  // Nothing is learnt of silences past the last bucket.
  static constexpr std::array<uint64_t, kBuckets + 1> kBucketStarts = {
      0,   2,   4,   6,   8,   12,   16,   24,   32,   48,   64,   96,  128,
      192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192};

  // Takes a guess at the share of these owners that ever come back.
  ReturnRate(double guessedShare) : guessedShare_(guessedShare) {}

  // `age` is above 0 for an owner that was of another kind until now.
  void fellSilent(uint64_t age = 0);
  // Undoes a `fellSilent`.
  void withdraw(uint64_t age);
  // A silent owner has reached this bucket, or with kBuckets has passed the last.
  void reached(int bucket);
  void cameBack(uint64_t age);
  void tick();

  // The returns expected for each tick that an item of this age is kept, if it is then kept for the length of
  // time that makes this highest. It never rises with age, and is never zero.
  double at(uint64_t age);

 private:
  using ByBucket = std::array<double, kBuckets>;

  void updateRates();

  double guessedShare_;
  double silences_ = 0;
  double endedSilences_ = 0;
  std::array<int, kBuckets> silent_{};
  ByBucket returns_{};
  ByBucket ticksWaited_{};
  ByBucket rates_{};  // at the start of each bucket
  bool isStale_ = true;
};

}  // namespace pagewise
