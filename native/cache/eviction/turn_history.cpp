#include "cache/eviction/turn_history.h"

#include <ranges>

namespace pagewise {
namespace {

// The priors: the chance that a first turn is continued at each landmark, and that a later turn is continued
// at the same landmark at which it resumed. They count as much as kGuessedTurns observed turns.
constexpr Chances kGuessedChances = {0.2, 0.05, 0.2, 0.02, 0.03, 0.1, 0.3, 0.4, 0.03};
constexpr double kGuessedRepeatChance = 0.8;
constexpr double kGuessedTurns = 2;
// kEarlier stands for every position that is no landmark. It keeps this chance even if no turn has resumed
// there yet, so that spare room goes to checkpoints along a conversation and not to a cluster at its end.
constexpr double kLeastChanceOfEarlier = 0.005;
// A tally halves at this many, so that it follows a change in the traffic.
constexpr double kRememberedTurns = 256;
// Enough to tell one reply from another.
constexpr int kEndingTokens = 2 * kPageTokens;

// A chat template closes a reply with up to this many tokens that were not generated.
constexpr int kClosingTokens = 3;

Departure departureAt(Landmark landmark) {
  const bool isAtMessage = landmark == Landmark::kStart || landmark == Landmark::kLastInterval ||
                           landmark == Landmark::kSecondLastMark || landmark == Landmark::kEarlier;
  return isAtMessage ? Departure::kOtherMessage : Departure::kRewroteReply;
}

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

TurnHistory::PlaceKey TurnHistory::keyAt(HashedTokens& text, int position) {
  return {text.hashOfPages(position / kPageTokens), text.text().tail(position).hash(0)};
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
  const auto [use, position] = furthestPlace(prompt);
  const Origin origin = use != nullptr ? originAt(*use, position, prompt.text().size()) : Origin{};
  return origin.number > 1 ? origin : findByEnding(prompt, marks, origin.position).value_or(origin);
}

TurnHistory::Origin TurnHistory::peek(HashedTokens& prompt) {
  const auto [use, position] = furthestPlace(prompt);
  const bool isTurn = use != nullptr && entryAt(use->time).owner.type != Owner::kPrefix;
  // If the guess is right, the next prompt appends to it.
  return {.landmark = Landmark::kEnd, .position = position, .number = isTurn ? entryAt(use->time).number : 1};
}

// After a change to the system prompt no turn's prefix matches, but one of the messages ends as the last turn
// did. The first `known` tokens are a prefix that others have.
std::optional<TurnHistory::Origin> TurnHistory::findByEnding(HashedTokens& prompt, std::span<const int> marks,
                                                             int known) {
  const int size = prompt.text().size();
  for (const int mark : marks | std::views::reverse) {
    const int least = std::max({mark - kClosingTokens, kEndingTokens, known + 1});
    for (int end = std::min(mark, size - 1); end >= least; --end) {
      const auto found = places_.find(endingKey(prompt, end));
      if (found == places_.end()) continue;
      const uint64_t time = found->second.time;
      Origin moved = follow(time, endSilence(time), 0, Departure::kOtherStart);
      moved.landmark = entryAt(time).previousLandmark;
      moved.position = moved.prefixTokens = known;
      moved.turnTime = 0;
      moved.inherited[indexOf(Landmark::kFirstToolRound)] = firstToolRoundOf(entryAt(time), end);
      return moved;
    }
  }
  return {};
}

// The known place that lies furthest into the prompt, or null, and its position. The prompt's last token is
// always computed, so the search starts before it.
std::pair<const TurnHistory::LatestUse*, int> TurnHistory::furthestPlace(HashedTokens& prompt) const {
  const int limit = std::max(0, prompt.text().size() - 1);
  for (int pages = limit / kPageTokens; pages >= 0; --pages) {
    const uint64_t hash = prompt.hashOfPages(pages);
    const auto first = places_.lower_bound({hash, 0});
    if (first == places_.end() || first->first.first != hash) continue;
    const int begin = pages * kPageTokens;
    for (int position = std::min(limit, begin + kPageTokens - 1); position >= begin; --position) {
      const auto found = places_.find({hash, prompt.text().tail(position).hash(0)});
      if (found != places_.end()) return {&found->second, position};
    }
  }
  return {};
}

// Counts that the entry's owner has come back. Returns false if it had come back before.
bool TurnHistory::endSilence(uint64_t time) {
  Entry& entry = entryAt(time);
  if (!std::exchange(entry.isSilent, false)) return false;
  rateOf(entry.owner).cameBack(now() - time);
  return true;
}

// The latest turn of this turn's conversation. It shortens the chain of `nextTurn` as it goes, so that the
// amortised time is logarithmic.
uint64_t TurnHistory::latestTurnAfter(uint64_t time) {
  while (entryAt(time).nextTurn != 0) {
    uint64_t& next = entryAt(time).nextTurn;
    if (entryAt(next).nextTurn != 0) next = entryAt(next).nextTurn;
    time = next;
  }
  return time;
}

// The origin of a prompt that continues the turn of this time. `wasAwaited` says that no other has done so.
// Otherwise the prompt goes back in its conversation, and it is the latest turn's branch that it leaves.
TurnHistory::Origin TurnHistory::follow(uint64_t time, bool wasAwaited, int position, Departure departure) {
  const uint64_t latest = wasAwaited ? time : latestTurnAfter(time);
  if (!wasAwaited && (entryAt(latest).owner.type != Owner::kConversation || !endSilence(latest)))
    return {.number = entryAt(time).number + 1, .turnTime = time};
  return {.number = entryAt(latest).number + 1,
          .turnTime = time,
          .leaving = Leaving{latest, position, departure}};
}

// Where the entry's tool loop began, as a position in a later prompt in which the entry's text ends at `end`.
int TurnHistory::firstToolRoundOf(const Entry& entry, int end) {
  int first = entry.places[indexOf(Landmark::kFirstToolRound)];
  if (first == 0) first = entry.places[indexOf(Landmark::kLastMark)];
  return first == 0 ? 0 : std::max(0, first + end - entry.places[indexOf(Landmark::kEnd)]);
}

TurnHistory::Origin TurnHistory::originAt(const LatestUse& use, int position, int promptTokens) {
  const Entry& entry = entryAt(use.time);
  if (entry.owner.type == Owner::kPrefix) return {use.landmark, position, position};

  const bool wasAwaited = position > entry.leftAt && endSilence(use.time);
  const Landmark landmark = wasAwaited ? use.landmark : Landmark::kEarlier;
  const bool wasLeft = wasAwaited && entry.owner.type == Owner::kLeftBranch;
  if (!wasLeft) countLandmark(entry, landmark);

  const bool isRepeat = promptTokens == entry.promptTokens && promptTokens - position <= kPageTokens;
  Origin origin =
      follow(use.time, wasAwaited, position, isRepeat ? Departure::kRepeatedPrompt : departureAt(landmark));
  origin.position = position;
  origin.landmark = isRepeat ? entry.previousLandmark : landmark;
  if (isRepeat) {
    origin.inherited = entry.places;
    origin.inherited[indexOf(Landmark::kEnd)] = 0;
    return origin;
  }
  origin.inherited[indexOf(Landmark::kStart)] = position;
  if (landmark == Landmark::kEnd)
    origin.inherited[indexOf(Landmark::kFirstToolRound)] = firstToolRoundOf(entry, position);
  // Both branches have now gone on, so what they have in common is a shared prefix.
  if (wasLeft && static_cast<Departure>(entry.owner.kind) == Departure::kOtherMessage)
    origin.prefixTokens = entry.leftAt;
  return origin;
}

void TurnHistory::countLandmark(const Entry& entry, Landmark landmark) {
  for (int i = 0; i <= kPlaces; ++i) {
    if (i < kPlaces && entry.places[i] == 0) continue;
    Tally& tally = tallies_[indexOf(entry.previousLandmark)][i];
    tally.taken += i == indexOf(landmark) ? 1 : 0;
    if (++tally.offered >= kRememberedTurns) tally = {tally.offered / 2, tally.taken / 2};
  }
}

std::optional<Owner> TurnHistory::leave(const Leaving& leaving) {
  Entry& entry = entryAt(leaving.time);
  if (leaving.position >= entry.places[indexOf(Landmark::kEnd)]) return {};
  const Owner left{Owner::kLeftBranch, static_cast<uint8_t>(leaving.departure)};
  rateOf(left).fellSilent(now() - leaving.time);
  entry.isSilent = true;
  entry.leftAt = leaving.position;
  return std::exchange(entry.owner, left);
}

Priority TurnHistory::current(const Priority& priority, int position) {
  if (!priority.endedTurn || !remembers(priority.lastUse)) return priority;
  const Entry& entry = entryAt(priority.lastUse);
  if (entry.owner.type != Owner::kLeftBranch || position <= entry.leftAt) return priority;
  return {entry.owner, priority.lastUse, priority.weight, true};
}

void TurnHistory::recordTurn(const Origin& origin, HashedTokens& text, int promptTokens,
                             const Places& places) {
  add({Owner::counted(Owner::kConversation, origin.number), origin.number, origin.landmark, places,
       promptTokens});
  if (remembers(origin.turnTime)) entryAt(origin.turnTime).nextTurn = now();
  const int end = places[indexOf(Landmark::kEnd)];
  // A fork that closes with the same tokens as its original is the same turn. Only one of the two entries may
  // wait for a return, or half of such turns would seem never to come back.
  if (const auto same = places_.find(keyAt(text, end));
      same != places_.end() && same->second.landmark == Landmark::kEnd) {
    Entry& original = entryAt(same->second.time);
    if (std::exchange(original.isSilent, false)) rateOf(original.owner).withdraw(now() - same->second.time);
  }
  // Where places coincide, the later landmark counts. One may have become a prefix while the turn was open.
  for (int i = 0; i < kPlaces; ++i) {
    if (places[i] == 0) continue;
    const PlaceKey key = keyAt(text, places[i]);
    if (prefixAt(key) == nullptr) note(key, static_cast<Landmark>(i));
  }
  if (end >= kEndingTokens) note(endingKey(text, end), Landmark::kEnd);
}

const TurnHistory::LatestUse* TurnHistory::prefixAt(const PlaceKey& key) {
  const auto found = places_.find(key);
  const bool isPrefix = found != places_.end() && entryAt(found->second.time).owner.type == Owner::kPrefix;
  return isPrefix ? &found->second : nullptr;
}

PrefixUse TurnHistory::recordPrefix(HashedTokens& text, int position, Landmark landmark) {
  const PlaceKey key = keyAt(text, position);
  uint64_t uses = landmark == Landmark::kNone ? 2 : 1;
  if (const LatestUse* known = prefixAt(key); known != nullptr && endSilence(known->time))
    uses = entryAt(known->time).number + 1;
  add({Owner::counted(Owner::kPrefix, uses), uses});
  note(key, landmark);
  return {position, entries_.back().owner, now()};
}

void TurnHistory::add(Entry entry) {
  entries_.push_back(std::move(entry));
  age();
  rateOf(entries_.back().owner).fellSilent();
}

// Makes the newest entry the latest that has this place.
void TurnHistory::note(const PlaceKey& key, Landmark landmark) {
  entries_.back().keys.push_back(key);
  places_[key] = {now(), landmark};
}

// Called after each tick of the clock. Moves silent entries into their next bucket, and forgets the oldest.
void TurnHistory::age() {
  for (ReturnRate& rate : rates_) rate.tick();
  for (int bucket = 1; bucket <= ReturnRate::kBuckets; ++bucket) {
    if (ReturnRate::kBucketStarts[bucket] >= entries_.size()) return;
    const Entry& entry = entryAt(now() - ReturnRate::kBucketStarts[bucket]);
    if (entry.isSilent) rateOf(entry.owner).reached(bucket);
  }
  ++forgotten_;
  for (const PlaceKey& key : entries_.front().keys) {
    const auto found = places_.find(key);
    if (found != places_.end() && found->second.time == forgotten_) places_.erase(found);
  }
  entries_.pop_front();
}

double TurnHistory::returnRate(const Priority& priority) {
  // An item of an open sequence or a pending save gets the highest rate of any conversation, and does not
  // age.
  if (priority.owner.type >= Owner::kOpen) return rateOf(likeliestOwner()).at(0);
  return rateOf(priority.owner).at(now() - priority.lastUse);
}

Owner TurnHistory::likeliestOwner() {
  Owner best;
  for (Owner owner; owner.kind < Owner::kKinds; ++owner.kind) {
    if (rateOf(owner).at(0) > rateOf(best).at(0)) best = owner;
  }
  return best;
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

}  // namespace pagewise
