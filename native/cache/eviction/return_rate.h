// How soon conversations come back, by their kind and by how long they have been silent.
//
// Few conversations of one kind reach the long silences at which eviction is decided. So the kinds share a
// mixture cure model: each has its own odds that a conversation goes on at all, and those that go on have
// the same distribution of silences. A kind's own counts correct the model's estimate as they grow.
#pragma once

#include <vector>

#include "cache/eviction/silences.h"

namespace pagewise {

class ReturnRates {
 public:
  // For each kind, a guess at the odds that a conversation goes on at all, or 0 for about those of the kind
  // before.
  ReturnRates(std::initializer_list<double> guessedOdds);

  Silences& silences(int kind) { return kinds_[kind].silences; }
  // Advances the clock, and takes the model one iteration closer to the counts.
  void tick();

  // The returns expected for each tick that an item of this age is kept, if it is then kept for the length of
  // time that makes this highest. It never rises with age, and is never zero.
  double at(int kind, uint64_t age);

 private:
  using ByBucket = std::array<double, Silences::kBuckets>;

  struct Kind {
    double guessedOdds;
    Silences silences = {};
    double odds = 1;
    ByBucket rates{};  // at the start of each bucket
    bool isStale = true;
  };

  // The chance that a conversation that is silent in the middle of this bucket has not left for good.
  double chanceOfGoingOn(const Kind& kind, int bucket) const;
  void fitSilences();
  void fitOdds(size_t index);
  // The weight of a fit beside what it replaces, from 0 to 1.
  double trust(double returnsToHalf) const;
  // The chance that a conversation goes on at all, while there are too few returns for the model.
  double chanceInNewCache(const Kind& kind) const;
  double returnsPerTick(int kind, int bucket) const;
  void updateRates(int kind);

  std::vector<Kind> kinds_;
  // Of the conversations that go on: the returns for each tick waited in a bucket, and the share that is
  // still silent in its middle.
  ByBucket hazard_{};
  ByBucket stillSilent_{};
  double returnsSeen_ = 0;
};

}  // namespace pagewise
