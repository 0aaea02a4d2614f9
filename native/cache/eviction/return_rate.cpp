#include "cache/eviction/return_rate.h"

#include <cmath>

namespace pagewise {
namespace {

// Each prior is a guess, and the number of conversations that it counts as. A hazard is in returns for each
// bucket's width waited. The model's is low, so that silences longer than any seen yet stay likely.
constexpr double kGuessedHazard = 0.1;
constexpr double kConversationsOfGuessedHazard = 16;
constexpr double kConversationsOfGuessedOdds = 2;
// How hard a further kind's odds are pulled towards those of the kind before. The pull grows with their
// ratio, so kinds stay alike in traffic where nobody leaves.
constexpr double kPullOfPreviousKind = 0.25;
// In each bucket, the model counts as this many returns beside a kind's own.
constexpr double kReturnsOfModel = 32;

// A new cache has too few returns to fit the model to, so it goes by each kind's own counts, and by this
// hazard for the share that goes on.
constexpr double kHazardOfNewCache = 0.7;
constexpr double kConversationsOfNewCache = 2;
// The returns after which a fit weighs as much as what it replaces. A kind's odds are one number, so they
// take fewer than the whole model does.
constexpr double kReturnsToTrustOdds = 8;
constexpr double kReturnsToTrustModel = 32;

// Keeps every chance above 0 and below 1.
constexpr double kLeastChance = 1e-9;

double chanceOf(double odds) { return odds / (1 + odds); }

}  // namespace

ReturnRates::ReturnRates(std::initializer_list<double> guessedOdds) {
  for (const double odds : guessedOdds) kinds_.push_back({odds});
}

void ReturnRates::tick() {
  for (Kind& kind : kinds_) {
    kind.silences.tick();
    kind.isStale = true;
  }
  fitSilences();
  for (size_t i = 0; i < kinds_.size(); ++i) fitOdds(i);
}

double ReturnRates::chanceOfGoingOn(const Kind& kind, int bucket) const {
  return chanceOf(kind.odds * stillSilent_[bucket]);
}

// A tick waited counts only as far as its conversation is likely to go on.
void ReturnRates::fitSilences() {
  double entering = 1;
  returnsSeen_ = 0;
  for (int bucket = 0; bucket < Silences::kBuckets; ++bucket) {
    double returns = kConversationsOfGuessedHazard * kGuessedHazard;
    double waited = kConversationsOfGuessedHazard * Silences::widthOf(bucket);
    for (const Kind& kind : kinds_) {
      returnsSeen_ += kind.silences.returns(bucket);
      returns += kind.silences.returns(bucket);
      waited += kind.silences.ticksWaited(bucket) * chanceOfGoingOn(kind, bucket);
    }
    hazard_[bucket] = returns / waited;
    const double throughHalf = std::exp(-hazard_[bucket] * Silences::widthOf(bucket) / 2);
    stillSilent_[bucket] = std::max(kLeastChance, entering * throughHalf);
    entering *= throughHalf * throughHalf;
  }
}

// The likelihood is highest where the returns seen equal those expected, with each weighted by the chance
// that its conversation had left. The square root damps the step towards that point.
void ReturnRates::fitOdds(size_t index) {
  Kind& kind = kinds_[index];
  double seen;
  double expected;
  if (kind.guessedOdds > 0) {
    const double guess = chanceOf(kind.guessedOdds);
    seen = kConversationsOfGuessedOdds * guess * (1 - chanceOf(kind.odds));
    expected = kConversationsOfGuessedOdds * (1 - guess) * chanceOf(kind.odds);
  } else {
    const double ratio = std::sqrt(kinds_[index - 1].odds / kind.odds);
    seen = kPullOfPreviousKind * ratio;
    expected = kPullOfPreviousKind / ratio;
  }
  for (int bucket = 0; bucket < Silences::kBuckets; ++bucket) {
    const double goesOn = chanceOfGoingOn(kind, bucket);
    seen += (1 - goesOn) * kind.silences.returns(bucket);
    expected += (1 - goesOn) * kind.silences.ticksWaited(bucket) * hazard_[bucket] * goesOn;
  }
  kind.odds = std::clamp(kind.odds * std::sqrt(seen / expected), kLeastChance, 1 / kLeastChance);
}

double ReturnRates::trust(double returnsToHalf) const {
  return chanceOf(std::pow(returnsSeen_ / returnsToHalf, 2));
}

double ReturnRates::chanceInNewCache(const Kind& kind) const {
  if (kind.guessedOdds == 0) return chanceOf(kind.odds);
  return std::lerp(chanceOf(kind.guessedOdds), chanceOf(kind.odds), trust(kReturnsToTrustOdds));
}

double ReturnRates::returnsPerTick(int kind, int bucket) const {
  const double returns = kinds_[kind].silences.returns(bucket);
  const double waited = kinds_[kind].silences.ticksWaited(bucket);
  const double modelled = hazard_[bucket] * chanceOfGoingOn(kinds_[kind], bucket);
  const double corrected = modelled * (returns + kReturnsOfModel) / (modelled * waited + kReturnsOfModel);
  const double guess = kHazardOfNewCache * chanceInNewCache(kinds_[kind]);
  const double unmodelled = (returns + kConversationsOfNewCache * guess) /
                            (waited + kConversationsOfNewCache * Silences::widthOf(bucket));
  return std::min(1.0, std::lerp(unmodelled, corrected, trust(kReturnsToTrustModel)));
}

void ReturnRates::updateRates(int kind) {
  // For a conversation that enters a bucket: the chance that it comes back there, and its mean stay.
  ByBucket chances;
  ByBucket stays;
  for (int bucket = 0; bucket < Silences::kBuckets; ++bucket) {
    const double perTick = returnsPerTick(kind, bucket);
    chances[bucket] = 1 - std::pow(1 - perTick, Silences::widthOf(bucket));
    stays[bucket] = chances[bucket] / perTick;
  }
  ByBucket& rates = kinds_[kind].rates;
  for (int first = 0; first < Silences::kBuckets; ++first) {
    double best = 0;
    double stillSilent = 1;
    double waited = 0;
    for (int last = first; last < Silences::kBuckets; ++last) {
      waited += stillSilent * stays[last];
      stillSilent *= 1 - chances[last];
      best = std::max(best, (1 - stillSilent) / waited);
    }
    rates[first] = first == 0 ? best : std::min(best, rates[first - 1]);
  }
  kinds_[kind].isStale = false;
}

double ReturnRates::at(int kind, uint64_t age) {
  if (kinds_[kind].isStale) updateRates(kind);
  const ByBucket& rates = kinds_[kind].rates;
  if (age >= Silences::kOldest) return rates.back() * Silences::kOldest / static_cast<double>(age);
  const int bucket = Silences::bucketOf(age);
  return std::lerp(rates[bucket], rates[std::min(bucket + 1, Silences::kBuckets - 1)],
                   static_cast<double>(age - Silences::kBucketStarts[bucket]) / Silences::widthOf(bucket));
}

}  // namespace pagewise
