#include "cache/eviction/return_rate.h"

#include <algorithm>
#include <cmath>

namespace pagewise {
namespace {

// Counts are halved when they cover this many silences, so that they follow a change in the traffic.
constexpr double kRememberedSilences = 512;
// The guessed share of owners that come back has as much weight as this many observed silences.
constexpr double kWeightOfGuessedShare = 4;
// Few silences reach the later buckets. So each bucket starts as if kWeightOfGuessedHazard owners had waited
// through it, and kGuessedHazard of those that ever come back had done so there.
constexpr double kWeightOfGuessedHazard = 4;
constexpr double kGuessedHazard = 0.5;

constexpr auto& kStarts = ReturnRate::kBucketStarts;

int bucketOf(uint64_t age) {
  return static_cast<int>(std::ranges::upper_bound(kStarts, age) - kStarts.begin()) - 1;
}

double widthOf(int bucket) { return static_cast<double>(kStarts[bucket + 1] - kStarts[bucket]); }

}  // namespace

void ReturnRate::fellSilent(uint64_t age) {
  ++silent_[bucketOf(age)];
  if (++silences_ <= kRememberedSilences) return;
  silences_ /= 2;
  endedSilences_ /= 2;
}

void ReturnRate::withdraw(uint64_t age) {
  --silent_[bucketOf(age)];
  silences_ = std::max(0.0, silences_ - 1);
}

void ReturnRate::reached(int bucket) {
  --silent_[bucket - 1];
  if (bucket < kBuckets) ++silent_[bucket];
}

void ReturnRate::cameBack(uint64_t age) {
  const int bucket = bucketOf(age);
  --silent_[bucket];
  ++returns_[bucket];
  ++endedSilences_;
  // Counts the tick in which it came back as waited too, so that returns never outnumber ticks.
  ++ticksWaited_[bucket];
}

void ReturnRate::tick() {
  isStale_ = true;
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    ticksWaited_[bucket] += silent_[bucket];
    if (ticksWaited_[bucket] < kRememberedSilences * widthOf(bucket)) continue;
    ticksWaited_[bucket] /= 2;
    returns_[bucket] /= 2;
  }
}

void ReturnRate::updateRates() {
  const double share = std::min(
      1.0, (endedSilences_ + kWeightOfGuessedShare * guessedShare_) / (silences_ + kWeightOfGuessedShare));
  // For an owner that enters a bucket: the chance that it comes back there, and its mean stay.
  ByBucket chances;
  ByBucket stays;
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    const double perTick = (returns_[bucket] + kWeightOfGuessedHazard * kGuessedHazard * share) /
                           (ticksWaited_[bucket] + kWeightOfGuessedHazard * widthOf(bucket));
    chances[bucket] = 1 - std::pow(1 - perTick, widthOf(bucket));
    stays[bucket] = chances[bucket] / perTick;
  }
  for (int first = 0; first < kBuckets; ++first) {
    double best = 0;
    double stillSilent = 1;
    double waited = 0;
    for (int last = first; last < kBuckets; ++last) {
      waited += stillSilent * stays[last];
      stillSilent *= 1 - chances[last];
      best = std::max(best, (1 - stillSilent) / waited);
    }
    rates_[first] = first == 0 ? best : std::min(best, rates_[first - 1]);
  }
  isStale_ = false;
}

double ReturnRate::at(uint64_t age) {
  if (isStale_) updateRates();
  if (age >= kStarts.back()) return rates_.back() * kStarts.back() / static_cast<double>(age);
  const int bucket = bucketOf(age);
  return std::lerp(rates_[bucket], rates_[std::min(bucket + 1, kBuckets - 1)],
                   static_cast<double>(age - kStarts[bucket]) / widthOf(bucket));
}

}  // namespace pagewise
