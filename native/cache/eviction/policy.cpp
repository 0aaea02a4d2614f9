#include "cache/eviction/policy.h"

namespace pagewise {
namespace {

// A reply's length is unknown while its turn is open. This guess sets how much a checkpoint at the reply's
// end saves over one before the reply.
constexpr int kGuessedReplyTokens = 256;
// Above any ordinary checkpoint's weight, so that one that a store has yet to read is evicted last.
constexpr double kWeightOfSave = 64;

// Calls visit(checkpoint) for those on the way to `tail`, which follows `node`, latest first, until it
// returns true.
template <class Visit>
void visitBack(Node* node, const PageKey& tail, Visit visit) {
  for (const PageKey* next = &tail; node != nullptr && !node->anyCheckpointAlong(*next, visit);
       node = node->parent)
    next = &node->pageKey;
}

bool isShared(const Queued& item) { return item.priority.owner == Owner::kSharedPrefix; }

struct OwnCheckpoints {
  int begin;  // where the last shared prefix ends
  std::vector<Checkpoint*> inOrder;
};

// A text's checkpoints after its shared prefix, up to `length`. `lastPage` is a node on the text's path, at
// or after that length's last whole page.
OwnCheckpoints ownCheckpoints(const Turn& turn, const TokenView& text, Node& lastPage, int length) {
  OwnCheckpoints own{turn.sharedTokens, {}};
  if (length <= own.begin) return own;
  visitBack(lastPage.ancestorAt(length / kPageTokens), text.tail(length), [&](Checkpoint& checkpoint) {
    if (isShared(checkpoint)) own.begin = std::max(own.begin, checkpoint.position());
    if (checkpoint.position() > own.begin) own.inOrder.push_back(&checkpoint);
    return checkpoint.position() <= own.begin;
  });
  std::ranges::reverse(own.inOrder);
  return own;
}

std::vector<int> positionsOf(const std::vector<Checkpoint*>& checkpoints) {
  std::vector<int> positions(checkpoints.size());
  std::ranges::transform(checkpoints, positions.begin(), &Checkpoint::position);
  return positions;
}

// How much of the prompt is a prefix that several conversations have.
int sharedTokensOf(const Arrival& arrival, const TurnHistory::Origin& origin) {
  // Several prompts in a row have branched off at this position, so what precedes it acts as a shared prefix.
  if (origin.landmark == Landmark::kStart && origin.isRepeat) return origin.position;
  // Tokens are shared if a conversation whose own pages were evicted still finds them cached, or if a new
  // conversation does.
  int shared = arrival.diverges && arrival.matched < origin.position ? arrival.matched : 0;
  if (origin.landmark == Landmark::kNone) shared = std::max(arrival.matched, origin.position);
  // Less than a page in common is taken to be a coincidence.
  return shared < kPageTokens ? 0 : arrival.prompt.snapBack(shared);
}

Places placesOf(const Arrival& arrival, std::span<const int> marks, int start) {
  Places places{};
  const auto set = [&](Landmark landmark, int wanted) {
    const int position = arrival.prompt.snapBack(wanted);
    if (position > start) places[indexOf(landmark)] = position;
  };
  set(Landmark::kNearEnd, arrival.nearEnd);
  if (!marks.empty()) set(Landmark::kLastMark, marks.back());
  if (marks.size() > 1) set(Landmark::kSecondLastMark, marks[marks.size() - 2]);
  if (marks.empty() && arrival.checkpointInterval > 0)
    set(Landmark::kLastInterval, arrival.nearEnd - arrival.nearEnd % arrival.checkpointInterval);
  return places;
}

}  // namespace

void EvictionPolicy::created(Node& node) { leaves_.setPriority(node, {Owner::kFirstTurn, history_.now()}); }

void EvictionPolicy::created(Checkpoint& checkpoint) {
  checkpoints_.setPriority(checkpoint, {Owner::kFirstTurn, history_.now(), 0});
  checkpoints_.add(checkpoint);
}

Turn EvictionPolicy::opened(const Arrival& arrival) {
  const TokenView& prompt = arrival.prompt;
  HashedTokens hashed(prompt, arrival.lastPage);
  Turn turn{.promptTokens = prompt.size(),
            .marks = {arrival.marks.begin(), arrival.marks.end()},
            .shifts = arrival.shifts,
            .isRecorded = !arrival.isPin};
  std::ranges::sort(turn.marks);
  const TurnHistory::Origin origin =
      arrival.isPin ? TurnHistory::Origin() : history_.arrive(hashed, turn.marks);
  turn.previousLandmark = origin.landmark;
  turn.number = origin.number;

  turn.sharedTokens = sharedTokensOf(arrival, origin);
  turn.places = placesOf(arrival, turn.marks, std::max(origin.position, turn.sharedTokens));
  const auto inherit = [&](Landmark landmark, int position) {
    if (position > turn.sharedTokens) turn.places[indexOf(landmark)] = position;
  };
  inherit(Landmark::kStart, origin.position);
  inherit(Landmark::kFirstToolRound, origin.firstToolRound);
  if (turn.sharedTokens > 0 && turn.isRecorded) {
    const Places places{std::min(origin.position, turn.sharedTokens), turn.sharedTokens};
    history_.recordSharedPrefix(hashed, places);
  }

  if (model_.needsCheckpoints()) {
    Checkpoint* const from = arrival.resumedFrom;
    if (from != nullptr) from->wasResumed = true;
    if (from != nullptr && from->position() <= turn.sharedTokens &&
        (isShared(*from) || from->position() == origin.position || from->position() == turn.sharedTokens))
      markShared(*from);
    planWeights(turn, arrival);
  } else {
    for (Node* node = &arrival.lastPage; node->depth > 0 && turn.sharedTokens > 0; node = node->parent) {
      if (node->end() <= turn.sharedTokens)
        leaves_.setPriority(*node, {Owner::kSharedPrefix, history_.now()});
    }
  }
  // The rest of the previous turn's branch is now useless, unless this turn may splice runs from it.
  if (history_.remembers(origin.leftTurn) && !turn.shifts) abandonRestOf(origin.leftTurn, origin.position);
  return turn;
}

// Abandons what the turn of this time has after `position`. Its pages up to there are anchored by the next
// turn, which renews their priority.
void EvictionPolicy::abandonRestOf(uint64_t turnTime, int position) {
  const Owner owner = history_.supersede(turnTime);
  leaves_.visitUsedAt(owner, turnTime, [&](Node& leaf) { abandonIfSuperseded(leaves_, leaf); });
  checkpoints_.visitUsedAt(owner, turnTime, [&](Checkpoint& checkpoint) {
    if (checkpoint.position() > position) abandonIfSuperseded(checkpoints_, checkpoint);
  });
}

void EvictionPolicy::markShared(Checkpoint& checkpoint) {
  int previous = 0;
  visitBack(checkpoint.node, checkpoint.tail, [&](const Checkpoint& other) {
    if (&other != &checkpoint && isShared(other)) previous = other.position();
    return previous > 0;
  });
  checkpoints_.setPriority(
      checkpoint, {Owner::kSharedPrefix, history_.now(), weights_.last(previous, checkpoint.position())});
}

// Weighs the checkpoints that the turn takes over together with those that it is going to take.
void EvictionPolicy::planWeights(Turn& turn, const Arrival& arrival) {
  const auto [begin, own] = ownCheckpoints(turn, arrival.prompt, arrival.lastPage, arrival.resumedAt);
  std::vector<int> positions = positionsOf(own);
  std::ranges::copy_if(arrival.planned, std::back_inserter(positions),
                       [&](int at) { return at > turn.sharedTokens; });
  Places places = turn.places;
  positions.push_back(places[indexOf(Landmark::kEnd)] = turn.promptTokens + kGuessedReplyTokens);
  const std::vector<double> weights = weightsAt(positions, own, turn, places, begin);
  for (size_t i = 0; i < own.size(); ++i)
    checkpoints_.setPriority(*own[i], {Owner::kOpen, history_.now(), weights[i]});
  for (size_t i = own.size(); i + 1 < positions.size(); ++i)
    turn.plannedWeights.emplace_back(positions[i], weights[i]);
}

void EvictionPolicy::reached(const Turn& turn, Checkpoint& checkpoint) {
  const int position = checkpoint.position();
  if (position == turn.sharedTokens) return markShared(checkpoint);
  if (position < turn.sharedTokens || isShared(checkpoint)) return;
  // A step may run past a planned checkpoint, so this one takes the weight of the latest planned at or before
  // it. None was planned within the reply, so those weigh 0 until the turn ends.
  const auto after = std::ranges::upper_bound(turn.plannedWeights, std::pair(position, HUGE_VAL));
  const bool isPlanned = after != turn.plannedWeights.begin() && position <= turn.promptTokens;
  checkpoints_.setPriority(checkpoint,
                           {Owner::kOpen, history_.now(), isPlanned ? std::prev(after)->second : 0});
}

void EvictionPolicy::closed(const Turn& turn, const TokenView& text, Node& lastPage, Node* tail) {
  Places places = turn.places;
  if (text.size() > turn.sharedTokens) places[indexOf(Landmark::kEnd)] = text.size();
  for (int& position : places) position = position <= text.size() ? position : 0;
  if (turn.isRecorded) {
    HashedTokens hashed(text, lastPage);
    history_.recordTurn(turn.number, turn.previousLandmark, hashed, places);
  }
  if (model_.needsCheckpoints()) return weighCheckpoints(turn, text, lastPage, places);
  weighPages(turn, tail != nullptr ? *tail : lastPage,
             history_.chances(turn.previousLandmark, places)[indexOf(Landmark::kEnd)]);
}

// The reply's pages are of use only if the next turn resumes at the end.
void EvictionPolicy::weighPages(const Turn& turn, Node& last, double chanceOfEnd) {
  for (Node* node = &last; node->end() > turn.sharedTokens && !isShared(*node); node = node->parent)
    leaves_.setPriority(*node, {turn.owner(), history_.now(),
                                node->begin() < turn.promptTokens ? 1 : chanceOfEnd, turn.isRecorded});
}

void EvictionPolicy::weighCheckpoints(const Turn& turn, const TokenView& text, Node& lastPage,
                                      const Places& places) {
  startAging(turn, lastPage, turn.sharedTokens);
  const auto [begin, own] = ownCheckpoints(turn, text, lastPage, text.size());
  if (own.empty()) return;
  const std::vector<double> weights = weightsAt(positionsOf(own), own, turn, places, begin);
  for (size_t i = 0; i < own.size(); ++i)
    checkpoints_.setPriority(*own[i], {turn.owner(), history_.now(), weights[i], turn.isRecorded});
}

// The weights of a turn's checkpoints at these positions, all after `begin`. `taken` are the first of them,
// which exist already; the rest are only planned.
std::vector<double> EvictionPolicy::weightsAt(std::span<const int> positions,
                                              std::span<Checkpoint* const> taken, const Turn& turn,
                                              const Places& places, int begin) const {
  const Chances chances = history_.chances(turn.previousLandmark, places);
  const int tokens = positions.back() - begin;
  // An edit of an earlier message is taken to be equally likely at every token. Mostly it replaces the whole
  // turn that the token is in, so 3/4 of its chance goes to the checkpoint from which that turn resumed.
  const double edit = chances[indexOf(Landmark::kEarlier)] / tokens;

  std::vector<Candidate> candidates;
  for (size_t i = 0, turnStart = 0; i < positions.size(); ++i) {
    if (i < taken.size() && taken[i]->wasResumed) turnStart = i;
    const double chance = edit * (positions[std::min(i + 1, positions.size() - 1)] - positions[i]);
    candidates.push_back({positions[i], chance / 4});
    candidates[turnStart > 0 ? turnStart : i].chance += 3 * chance / 4;
  }
  const auto expect = [&](int position, double chance) {
    const auto after = std::ranges::upper_bound(candidates, position, {}, &Candidate::position);
    if (after != candidates.begin()) std::prev(after)->chance += chance;
  };
  int firstPlace = INT_MAX;
  for (int i = 0; i < kPlaces; ++i) {
    expect(places[i], chances[i]);
    if (places[i] > 0) firstPlace = std::min(firstPlace, places[i]);
  }
  for (const int mark : turn.marks) {
    expect(mark, edit * tokens / 4 / static_cast<double>(turn.marks.size()));
    // Unless the next prompt appends, later messages can be shifted into place, as far as their windows are
    // kept.
    if (turn.shifts && mark > firstPlace) expect(mark, 1 - chances[indexOf(Landmark::kEnd)]);
  }

  // A conversation that takes much of the cache is better shortened than dropped whole. So evenly spaced
  // checkpoints along it get some chance too. There are only as many as can each weigh more than a page, so
  // that they are evicted after the conversation's end.
  const double cut = weights_.pageBytes(tokens) / static_cast<double>(pools_.budget().maxBytes) / 2;
  const auto parts =
      static_cast<int>(std::sqrt(cut * weights_.pageBytes(tokens) / weights_.checkpointBytes()));
  for (int part = 1; part < parts; ++part) expect(begin + tokens / parts * part, cut / parts);
  return weights_.alongPath(begin, candidates);
}

void EvictionPolicy::rewound(Turn& turn, Node& lastPage, int length) {
  startAging(turn, lastPage, length + 1);
  turn.sharedTokens = std::min(turn.sharedTokens, length);
}

// The checkpoints from `begin` on no longer count as an open sequence's.
void EvictionPolicy::startAging(const Turn& turn, Node& lastPage, int begin) {
  for (Node* node = &lastPage; node != nullptr && node->depth >= begin / kPageTokens; node = node->parent) {
    for (auto& [tail, checkpoint] : node->checkpoints) {
      if (checkpoint.priority.owner != Owner::kOpen || checkpoint.position() < begin) continue;
      checkpoints_.setPriority(checkpoint, {turn.owner(), history_.now(), checkpoint.priority.weight});
    }
  }
}

std::optional<Save> EvictionPolicy::saveQueued(Checkpoint& checkpoint, bool isHeld) {
  const Priority before = checkpoint.priority;
  if (before.owner >= Owner::kSharedPrefix) return {};
  // Evicting one whose pages a sequence holds would free nothing.
  checkpoints_.setPriority(checkpoint, {Owner::kSave, history_.now(), isHeld ? HUGE_VAL : kWeightOfSave});
  return Save{before, checkpoint.serial};
}

void EvictionPolicy::saveEnded(Checkpoint& checkpoint, const Save& save) {
  // A changed serial means that a later turn has set its priority since, and that one stands.
  if (checkpoint.serial != save.serial) return;
  checkpoints_.setPriority(checkpoint, save.before);
  abandonIfSuperseded(checkpoints_, checkpoint);
}

void EvictionPolicy::restored(Checkpoint& checkpoint, bool isResumePoint) {
  if (!isResumePoint) return;
  checkpoints_.setPriority(
      checkpoint, {history_.likeliestOwner(), history_.now(), weights_.last(0, checkpoint.position())});
}

EvictionPolicy::Victim EvictionPolicy::nextVictim() {
  for (int group = 0; group < model_.tokenGroups(); ++group) {
    const PageId page = pools_[group].oldestSpare();
    if (page != kNoPage) return SparePage{group, page};
  }
  const auto valueOf = [&](const Priority& priority) {
    return priority.weight * history_.returnRate(priority);
  };
  // In a model that needs checkpoints, a leaf lies after its branch's last one, where nothing can resume. So
  // leaves go first.
  if (model_.hasFull() && leaves_.size() > 0) return leaves_.least(valueOf);
  if (checkpoints_.size() > 0) return checkpoints_.least(valueOf);
  return {};
}

}  // namespace pagewise
