// The return rate of each owner that has one.
#pragma once

#include <optional>
#include <utility>

#include "cache/eviction/priority.h"
#include "cache/eviction/return_rate.h"

namespace pagewise {

class OwnerRates {
 public:
  Silences& silences(Owner owner) {
    const auto [rates, kind] = ratesOf(owner);
    return rates.silences(kind);
  }

  void tick() {
    turns_.tick();
    for (ReturnRates& rates : prefixes_) rates.tick();
    likeliest_.reset();
  }

  // What is open or being saved counts as the likeliest conversation, and does not age.
  double at(Owner owner, uint64_t age) {
    if (owner.type >= Owner::kOpen) return at(likeliest(), 0);
    const auto [rates, kind] = ratesOf(owner);
    return rates.at(kind, age);
  }

  // The kind of conversation with the highest return rate.
  Owner likeliest() {
    if (likeliest_) return *likeliest_;
    uint8_t best = 0;
    for (uint8_t kind = 1; kind < Owner::kKinds; ++kind) {
      if (turns_.at(kind, 0) > turns_.at(best, 0)) best = kind;
    }
    return likeliest_.emplace(Owner{Owner::kConversation, best});
  }

 private:
  // Guessed odds of coming back.
  static constexpr double kHardlyEver = 0.005;
  static constexpr double kUnlikely = 0.05;
  static constexpr double kUsedOnce = 0.1;
  static constexpr double kUsedAgain = 4;
  static constexpr double kLikeTheLast = 0;

  std::pair<ReturnRates&, int> ratesOf(Owner owner) {
    if (owner.type == Owner::kPrefix) return {prefixes_[owner.kind], 0};
    return {turns_, owner.index()};
  }

  // Conversations, and then left branches.
  ReturnRates turns_{kUsedOnce,   kUsedAgain, kLikeTheLast, kLikeTheLast, kLikeTheLast,
                     kHardlyEver, kUnlikely,  kUnlikely,    kUnlikely};
  // The more a prefix is used, the shorter its silences are, so these kinds share no model.
  ReturnRates prefixes_[Owner::kKinds] = {
      {kUsedOnce}, {kUsedAgain}, {kUsedAgain}, {kUsedAgain}, {kUsedAgain}};
  std::optional<Owner> likeliest_;
};

}  // namespace pagewise
