#include "cache/eviction/turn_history.h"

namespace pagewise {
namespace {

// Before anything is seen: where a first turn is continued, and how often a later one is continued as it
// began. These count as much as kGuessedTurns that were seen.
constexpr Chances kGuessedChances = {0.2, 0.05, 0.02, 0.03, 0.1, 0.3, 0.4, 0.03};
constexpr double kGuessedLoyalty = 0.8;
constexpr double kGuessedTurns = 2;
// A tally halves at this many, so that it follows a change in the traffic.
constexpr double kRememberedTurns = 256;
// Enough to tell one reply from another.
constexpr int kEndingTokens = 2 * kPageTokens;

}  // namespace

HashedTokens::HashedTokens(const TokenView& text, const Node& node) : text_(text), exact_(&node) {
  while (exact_->pageKey.approximate) exact_ = exact_->parent;
  cursor_ = exact_;
  uint64_t hash = exact_->pathHash;
  for (int at = exact_->end(); at + kPageTokens <= text.size(); at += kPageTokens)
    later_.push_back(hash = text.pageFrom(at).hash(hash));
}

uint64_t HashedTokens::hashOfPages(int pages) {
  if (pages > exact_->depth) return later_[pages - exact_->depth - 1];
  if (pages > cursor_->depth) cursor_ = exact_;
  while (cursor_->depth > pages) cursor_ = cursor_->parent;
  return cursor_->pathHash;
}

// Of a turn's last tokens and its scope alone.
TurnHistory::PlaceKey TurnHistory::endingKey(HashedTokens& text, int position) {
  uint64_t hash = 0;
  for (int at = position - kEndingTokens; at < position; at += kPageTokens)
    hash = text.text().pageFrom(at).hash(hash);
  return {~text.hashOfPages(0), hash};
}

TurnHistory::Origin TurnHistory::arrive(HashedTokens& prompt, std::span<const int> marks) {
  const Origin origin = findByPrefix(prompt);
  if (origin.landmark != Landmark::kNone) return origin;
  // After a change to the system prompt no prefix matches, but one of the messages ends as the last turn did.
  for (auto mark = marks.rbegin(); mark != marks.rend() && *mark >= std::max(kEndingTokens, origin.position);
       ++mark) {
    const auto found = places_.find(endingKey(prompt, *mark));
    if (found == places_.end() || *mark == prompt.text().size()) continue;
    Origin moved = countReturn(found->second, *mark);
    moved.position = 0;
    return moved;
  }
  return origin;
}

// The latest place wins. The prompt's last token is always computed, so no place can follow it.
TurnHistory::Origin TurnHistory::findByPrefix(HashedTokens& prompt) {
  const int limit = std::max(0, prompt.text().size() - 1);
  for (int pages = limit / kPageTokens; pages >= 0; --pages) {
    const uint64_t hash = prompt.hashOfPages(pages);
    const auto first = places_.lower_bound({hash, 0});
    if (first == places_.end() || first->first.first != hash) continue;
    const int begin = pages * kPageTokens;
    for (int position = std::min(limit, begin + kPageTokens - 1); position >= begin; --position) {
      const auto found = places_.find({hash, prompt.text().tail(position).hash(0)});
      if (found != places_.end()) return countReturn(found->second, position);
    }
  }
  return {};
}

TurnHistory::Origin TurnHistory::countReturn(const Sighting& sighting, int position) {
  Record& record = recordAt(sighting.time);
  const bool isFirstReturn = std::exchange(record.isSilent, false);
  if (isFirstReturn) rateOf(record.owner).cameBack(now() - sighting.time);
  if (record.owner == Owner::kSharedPrefix) return {Landmark::kNone, position};

  const Landmark landmark = isFirstReturn ? sighting.landmark : Landmark::kEarlier;
  // Early in a first turn, it may as well be another conversation on the same system prompt.
  const bool isEarly =
      sighting.landmark == Landmark::kSecondLastMark || sighting.landmark == Landmark::kLastInterval;
  const bool leaves = record.owner == Owner::kLaterTurn || !isEarly;
  for (int i = 0; i <= kPlaces; ++i) {
    if (i < kPlaces && record.places[i] == 0) continue;
    Tally& tally = tallies_[indexOf(record.habit)][i];
    tally.taken += i == indexOf(landmark) ? 1 : 0;
    if (++tally.offered >= kRememberedTurns) tally = {tally.offered / 2, tally.taken / 2};
  }
  int first = record.places[indexOf(Landmark::kFirstToolRound)];
  if (first == 0) first = record.places[indexOf(Landmark::kLastMark)];
  Origin origin{landmark, position, leaves ? sighting.time : 0, landmark == record.habit};
  if (first > 0 && landmark == Landmark::kEnd)
    origin.firstToolRound = std::max(0, first + position - record.places[indexOf(Landmark::kEnd)]);
  return origin;
}

void TurnHistory::record(Owner owner, Landmark habit, HashedTokens& text, const Places& places) {
  records_.push_back({owner, habit, places});
  age();
  rateOf(owner).fellSilent();
  std::vector<PlaceKey>& keys = records_.back().keys;
  const auto note = [&](const PlaceKey& key, Landmark landmark) {
    keys.push_back(key);
    places_[key] = {now(), landmark};
  };
  // Where places coincide, the later landmark counts.
  for (int i = 0; i < kPlaces; ++i) {
    if (places[i] == 0) continue;
    const PlaceKey key{text.hashOfPages(places[i] / kPageTokens), text.text().tail(places[i]).hash(0)};
    if (const auto old = places_.find(key); old != places_.end())
      replace(old->second, owner, static_cast<Landmark>(i));
    note(key, static_cast<Landmark>(i));
  }
  const int end = places[indexOf(Landmark::kEnd)];
  if (end >= kEndingTokens) note(endingKey(text, end), Landmark::kEnd);
}

// A new record takes over a place.
void TurnHistory::replace(const Sighting& old, Owner owner, Landmark landmark) {
  Record& record = recordAt(old.time);
  const bool isReturn = owner == Owner::kSharedPrefix && record.owner == owner;
  // A fork that ends as its original did is the same turn, which can come back only once.
  const bool isTwin = landmark == Landmark::kEnd && old.landmark == landmark;
  if (old.time == now() || !(isReturn || isTwin) || !std::exchange(record.isSilent, false)) return;
  ReturnRate& rate = rateOf(record.owner);
  isReturn ? rate.cameBack(now() - old.time) : rate.withdraw(now() - old.time);
}

// Follows a tick of the clock.
void TurnHistory::age() {
  for (ReturnRate& rate : rates_) rate.tick();
  for (int bucket = 1; bucket <= ReturnRate::kBuckets; ++bucket) {
    if (ReturnRate::kBucketStarts[bucket] >= records_.size()) return;
    const Record& record = recordAt(now() - ReturnRate::kBucketStarts[bucket]);
    if (record.isSilent) rateOf(record.owner).reached(bucket);
  }
  ++forgotten_;
  for (const PlaceKey& key : records_.front().keys) {
    const auto found = places_.find(key);
    if (found != places_.end() && found->second.time == forgotten_) places_.erase(found);
  }
  records_.pop_front();
}

Chances TurnHistory::chances(Landmark habit, const Places& places) const {
  Chances chances{};
  double total = 0;
  for (int i = 0; i <= kPlaces; ++i) {
    if (i < kPlaces && places[i] == 0) continue;
    const double loyalty =
        indexOf(habit) < kPlaces && habit != Landmark::kFirstToolRound ? kGuessedLoyalty : 0;
    const double guess = (1 - loyalty) * kGuessedChances[i] + (i == indexOf(habit) ? loyalty : 0);
    const Tally& tally = tallies_[indexOf(habit)][i];
    total += chances[i] = (tally.taken + kGuessedTurns * guess) / (tally.offered + kGuessedTurns);
  }
  for (double& chance : chances) chance /= total;
  return chances;
}

double TurnHistory::returnRate(const Priority& priority) {
  if (priority.owner >= Owner::kOpen) return rateOf(Owner::kLaterTurn).at(0);
  // The next turn took over all that it could use, so this is on a branch that it left.
  const bool isLeft =
      priority.endedTurn && priority.lastUse > forgotten_ && recordAt(priority.lastUse).isSuperseded;
  return rateOf(priority.owner).at(now() - priority.lastUse + (isLeft ? ReturnRate::kOldest : 0));
}

}  // namespace pagewise
