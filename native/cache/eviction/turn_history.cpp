#include "cache/eviction/turn_history.h"

namespace pagewise {
namespace {

// The priors: the chance that a first turn is continued at each landmark, and that a later turn is continued
// at the same landmark at which it resumed. They count as much as kGuessedTurns observed turns.
constexpr Chances kGuessedChances = {0.2, 0.05, 0.02, 0.03, 0.1, 0.3, 0.4, 0.03};
constexpr double kGuessedRepeatChance = 0.8;
constexpr double kGuessedTurns = 2;
// kEarlier stands for every position that is no landmark. It keeps this chance even if no turn has resumed
// there yet, so that spare room goes to checkpoints along a conversation and not to a cluster at its end.
constexpr double kLeastChanceOfEarlier = 0.005;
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

// A key made only of the scope and the last tokens before `position`, so it still matches after earlier text
// has changed.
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

// Finds the known place that lies furthest into the prompt. The prompt's last token is always computed, so
// the search starts before it.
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

TurnHistory::Origin TurnHistory::countReturn(const LatestUse& use, int position) {
  Entry& entry = entryAt(use.time);
  const bool isFirstReturn = std::exchange(entry.isSilent, false);
  if (isFirstReturn) silencesOf(entry.owner).cameBack(now() - use.time);
  if (entry.owner == Owner::kSharedPrefix) return {Landmark::kNone, position};

  const Landmark landmark = isFirstReturn ? use.landmark : Landmark::kEarlier;
  // A match early in a first turn may just be another conversation with the same system prompt. So the prompt
  // counts as a first turn too, and the other's branch does not count as abandoned. The same holds for a
  // third prompt that starts where that second one did.
  const bool isEarly = use.landmark == Landmark::kSecondLastMark || use.landmark == Landmark::kLastInterval;
  const bool mayBeNew =
      entry.previousLandmark == Landmark::kNone ? isEarly : use.landmark == Landmark::kStart;
  const bool continues = entry.number > 1 || !mayBeNew;
  for (int i = 0; i <= kPlaces; ++i) {
    if (i < kPlaces && entry.places[i] == 0) continue;
    Tally& tally = tallies_[indexOf(entry.previousLandmark)][i];
    tally.taken += i == indexOf(landmark) ? 1 : 0;
    if (++tally.offered >= kRememberedTurns) tally = {tally.offered / 2, tally.taken / 2};
  }
  int first = entry.places[indexOf(Landmark::kFirstToolRound)];
  if (first == 0) first = entry.places[indexOf(Landmark::kLastMark)];
  Origin origin{landmark, position, continues ? use.time : 0, landmark == entry.previousLandmark};
  if (continues) origin.number = entry.number + 1;
  if (first > 0 && landmark == Landmark::kEnd)
    origin.firstToolRound = std::max(0, first + position - entry.places[indexOf(Landmark::kEnd)]);
  return origin;
}

void TurnHistory::record(Entry entry, HashedTokens& text) {
  const Owner owner = entry.owner;
  const Places places = entry.places;
  entries_.push_back(std::move(entry));
  age();
  silencesOf(owner).fellSilent();
  std::vector<PlaceKey>& keys = entries_.back().keys;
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

// The newest entry has a place that an older one had, so the older one's silence may have ended.
void TurnHistory::replace(const LatestUse& old, Owner owner, Landmark landmark) {
  Entry& entry = entryAt(old.time);
  const bool isReturn = owner == Owner::kSharedPrefix && entry.owner == owner;
  // A fork that ends as its original did is the same turn, which can come back only once.
  const bool isSameTurn = landmark == Landmark::kEnd && old.landmark == landmark;
  if (old.time == now() || !(isReturn || isSameTurn) || !std::exchange(entry.isSilent, false)) return;
  Silences& silences = silencesOf(entry.owner);
  isReturn ? silences.cameBack(now() - old.time) : silences.withdraw(now() - old.time);
}

// Called after each tick of the clock. Moves silent entries into their next bucket, and forgets the oldest.
void TurnHistory::age() {
  conversations_.tick();
  sharedPrefixes_.tick();
  for (int bucket = 1; bucket <= Silences::kBuckets; ++bucket) {
    if (Silences::kBucketStarts[bucket] >= entries_.size()) return;
    const Entry& entry = entryAt(now() - Silences::kBucketStarts[bucket]);
    if (entry.isSilent) silencesOf(entry.owner).reached(bucket);
  }
  ++forgotten_;
  for (const PlaceKey& key : entries_.front().keys) {
    const auto found = places_.find(key);
    if (found != places_.end() && found->second.time == forgotten_) places_.erase(found);
  }
  entries_.pop_front();
}

Chances TurnHistory::chances(Landmark previousLandmark, const Places& places) const {
  Chances chances{};
  double total = 0;
  for (int i = 0; i <= kPlaces; ++i) {
    if (i < kPlaces && places[i] == 0) continue;
    const double repeatChance =
        indexOf(previousLandmark) < kPlaces && previousLandmark != Landmark::kFirstToolRound
            ? kGuessedRepeatChance
            : 0;
    const double guess =
        (1 - repeatChance) * kGuessedChances[i] + (i == indexOf(previousLandmark) ? repeatChance : 0);
    const Tally& tally = tallies_[indexOf(previousLandmark)][i];
    total += chances[i] = (tally.taken + kGuessedTurns * guess) / (tally.offered + kGuessedTurns);
  }
  for (double& chance : chances) chance /= total;
  chances[indexOf(Landmark::kEarlier)] =
      std::max(chances[indexOf(Landmark::kEarlier)], kLeastChanceOfEarlier);
  return chances;
}

double TurnHistory::returnRate(const Priority& priority) {
  if (priority.owner >= Owner::kOpen) return conversations_.at(static_cast<int>(likeliestOwner()), 0);
  const uint64_t age = now() - priority.lastUse;
  if (priority.owner == Owner::kAbandoned) return conversations_.at(0, age + Silences::kOldest);
  if (priority.owner == Owner::kSharedPrefix) return sharedPrefixes_.at(0, age);
  return conversations_.at(static_cast<int>(priority.owner), age);
}

Owner TurnHistory::likeliestOwner() {
  int best = 0;
  for (int kind = 1; kind < kConversationOwners; ++kind) {
    if (conversations_.at(kind, 0) > conversations_.at(best, 0)) best = kind;
  }
  return static_cast<Owner>(best);
}

}  // namespace pagewise
