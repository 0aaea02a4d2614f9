#include "cache/eviction/return_rate.h"

#include <algorithm>
#include <cmath>

namespace pagewise {
namespace {

// The guess counts as much as this many conversations seen in each bucket.
constexpr double kGuessedConversations = 2;
// A bucket halves its counts when it has seen this many, so that it follows a change in the traffic.
constexpr double kRememberedConversations = 512;

double widthOf(int bucket) {
  return static_cast<double>(ReturnRate::kBucketStarts[bucket + 1] - ReturnRate::kBucketStarts[bucket]);
}

}  // namespace

int ReturnRate::bucketOf(uint64_t age) {
  return static_cast<int>(std::ranges::upper_bound(kBucketStarts, age) - kBucketStarts.begin()) - 1;
}

void ReturnRate::reached(int bucket) {
  --silent_[bucket - 1];
  if (bucket < kBuckets) ++silent_[bucket];
}

void ReturnRate::cameBack(uint64_t age) {
  const int bucket = bucketOf(age);
  --silent_[bucket];
  ++returns_[bucket];
  // Counts the tick in which it came back as waited too, so that returns never outnumber ticks.
  ++ticksWaited_[bucket];
  isStale_ = true;
}

void ReturnRate::tick() {
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    ticksWaited_[bucket] += silent_[bucket];
    if (ticksWaited_[bucket] < kRememberedConversations * widthOf(bucket)) continue;
    ticksWaited_[bucket] /= 2;
    returns_[bucket] /= 2;
  }
  isStale_ = true;
}

void ReturnRate::update() {
  // For a conversation that enters a bucket: the chance that it comes back there, and its mean stay.
  std::array<double, kBuckets> chances;
  std::array<double, kBuckets> stays;
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    const double perTick = (returns_[bucket] + kGuessedConversations * guess_) /
                           (ticksWaited_[bucket] + kGuessedConversations * widthOf(bucket));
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
  if (isStale_) update();
  return age < kOldest ? rates_[bucketOf(age)] : rates_.back() * kOldest / static_cast<double>(age);
}

}  // namespace pagewise
