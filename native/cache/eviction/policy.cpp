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

bool isPrefix(const Queued& item) { return item.priority.owner.type == Owner::kPrefix; }

// The priority of a prefix's item after this use. Turns end in any order, and one prefix may lie within
// another, so the use never makes the item older or lowers its kind.
Priority renewedBy(const PrefixUse& use, const Queued& item, double weight) {
  if (!isPrefix(item)) return {use.owner, use.time, weight};
  const Priority& old = item.priority;
  return {old.owner.kind > use.owner.kind ? old.owner : use.owner, std::max(old.lastUse, use.time), weight};
}

struct OwnCheckpoints {
  int begin;  // where the last shared prefix ends
  std::vector<Checkpoint*> inOrder;
};

// A text's checkpoints after its shared prefix, up to `length`, apart from those that end a prefix.
// `lastPage` is a node on the text's path, at or after that length's last whole page.
OwnCheckpoints ownCheckpoints(const Turn& turn, const TokenView& text, Node& lastPage, int length) {
  OwnCheckpoints own{turn.sharedTokens, {}};
  if (length <= own.begin) return own;
  visitBack(lastPage.ancestorAt(length / kPageTokens), text.tail(length), [&](Checkpoint& checkpoint) {
    if (checkpoint.priority.owner.isSharedPrefix()) own.begin = std::max(own.begin, checkpoint.position());
    if (checkpoint.position() > own.begin && !isPrefix(checkpoint)) own.inOrder.push_back(&checkpoint);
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

// The lengths of the prompt's prefixes that other conversations have too, in order.
std::vector<int> sharedPrefixesOf(const Arrival& arrival, const Turn& turn) {
  const TurnHistory::Origin& origin = turn.origin;
  std::vector<int> lengths;
  const auto add = [&](int length, int least) {
    length = arrival.prompt.snapBack(length);
    if (length >= least && std::ranges::find(lengths, length) == lengths.end()) lengths.push_back(length);
  };
  // Less than a page in common is taken to be a coincidence.
  add(origin.prefixTokens, kPageTokens);
  if (arrival.resumedFrom != nullptr && isPrefix(*arrival.resumedFrom)) add(arrival.resumedAt, kPageTokens);
  // Tokens are shared if a new conversation finds them cached, or one whose own pages were evicted.
  if (origin.position == origin.prefixTokens && arrival.matched >= origin.position) {
    add(arrival.matched, origin.prefixTokens + kPageTokens);
  } else if (arrival.diverges && arrival.matched < origin.position) {
    add(arrival.matched, (lengths.empty() ? 0 : std::ranges::max(lengths)) + kPageTokens);
  }
  std::ranges::sort(lengths);
  return lengths;
}

Places placesOf(const Arrival& arrival, const Turn& turn, int start) {
  const std::vector<int>& marks = turn.marks;
  Places places{};
  const auto set = [&](Landmark landmark, int wanted) {
    const int position = arrival.prompt.snapBack(wanted);
    if (position > start) places[indexOf(landmark)] = position;
  };
  set(Landmark::kNearEnd, arrival.nearEnd);
  if (!marks.empty()) set(Landmark::kLastMark, marks.back());
  if (marks.size() > 1) set(Landmark::kSecondLastMark, marks[marks.size() - 2]);
  // The last two marks are landmarks already, and a tool loop is stripped only once.
  const auto next = std::ranges::upper_bound(marks, std::max(start, arrival.matched));
  if (turn.origin.number > 1 && turn.origin.landmark != Landmark::kFirstToolRound && marks.end() - next > 3)
    set(Landmark::kNextExchange, next[1]);
  if (marks.empty() && arrival.checkpointInterval > 0)
    set(Landmark::kLastInterval, arrival.nearEnd - arrival.nearEnd % arrival.checkpointInterval);
  return places;
}

}  // namespace

void EvictionPolicy::created(Node& node) { leaves_.setPriority(node, {.lastUse = history_.now()}); }

void EvictionPolicy::created(Checkpoint& checkpoint) {
  checkpoints_.setPriority(checkpoint, {.lastUse = history_.now(), .weight = 0});
  checkpoints_.add(checkpoint);
}

Turn EvictionPolicy::opened(const Arrival& arrival) {
  const TokenView& prompt = arrival.prompt;
  HashedTokens hashed(prompt, arrival.lastPage);
  Turn turn{.promptTokens = prompt.size(),
            .marks = {arrival.marks.begin(), arrival.marks.end()},
            .shifts = arrival.shifts,
            .purpose = arrival.purpose};
  std::ranges::sort(turn.marks);
  turn.marks.erase(std::ranges::unique(turn.marks).begin(), turn.marks.end());
  if (turn.purpose == Purpose::kGuess) {
    // The guess may be wrong, so it leaves no branch, and what the conversation has keeps its priority.
    turn.origin = history_.peek(hashed);
    turn.sharedTokens = turn.origin.position;
  } else {
    placeTurn(turn, arrival, hashed);
  }
  if (!model_.needsCheckpoints()) return turn;

  for (const PrefixUse& prefix : turn.prefixes) {
    if (prefix.position > arrival.resumedAt) break;
    Node* const node = arrival.lastPage.ancestorAt(prefix.position / kPageTokens);
    const auto found = node->checkpoints.find(prompt.tail(prefix.position));
    if (found != node->checkpoints.end()) giveToPrefix(turn, found->second);
  }
  planWeights(turn, arrival);
  return turn;
}

// Finds the turn's conversation, prefixes and places.
void EvictionPolicy::placeTurn(Turn& turn, const Arrival& arrival, HashedTokens& hashed) {
  if (turn.isRecorded()) turn.origin = history_.arrive(hashed, turn.marks);
  const TurnHistory::Origin& origin = turn.origin;
  // The rest of the previous turn's branch is left, unless this turn may splice runs from it.
  if (origin.leaving && !turn.shifts) leave(*origin.leaving);
  usePrefixes(turn, arrival, hashed);

  const int lastPrefix = turn.prefixes.empty() ? 0 : turn.prefixes.back().position;
  turn.places = placesOf(arrival, turn, std::max(origin.position, lastPrefix));
  for (int i = 0; i < kPlaces; ++i) {
    if (turn.places[i] == 0 && origin.inherited[i] > lastPrefix) turn.places[i] = origin.inherited[i];
  }
}

void EvictionPolicy::usePrefixes(Turn& turn, const Arrival& arrival, HashedTokens& hashed) {
  for (const int length : sharedPrefixesOf(arrival, turn)) {
    turn.prefixes.push_back(turn.isRecorded()
                                ? history_.recordPrefix(hashed, length)
                                : PrefixUse{length, Owner::counted(Owner::kPrefix, 2), history_.now()});
    turn.sharedTokens = length;
  }
  if (!turn.isRecorded() || turn.origin.number > 1 || turn.origin.landmark != Landmark::kNone) return;
  // What a first turn has before its last message, such as a document, may become a prefix of others too.
  const Places places = placesOf(arrival, turn, turn.sharedTokens + kPageTokens - 1);
  for (const Landmark landmark : {Landmark::kSecondLastMark, Landmark::kLastInterval}) {
    if (const int length = places[indexOf(landmark)]; length > 0)
      turn.prefixes.push_back(history_.recordPrefix(hashed, length, landmark));
  }
  // The turn counts on that prefix's checkpoint. Without marks the prefix is only a guess, and the
  // checkpoints before it are as likely to be of use.
  turn.sharedTokens = std::max(turn.sharedTokens, places[indexOf(Landmark::kSecondLastMark)]);
}

// Gives a left branch's queued items their new owner. Those before the point of leaving are skipped, since
// the next turn holds them and will set their priority.
void EvictionPolicy::leave(const TurnHistory::Leaving& leaving) {
  const std::optional<Owner> owner = history_.leave(leaving);
  if (!owner) return;
  const auto update = [&](auto& queue, auto& item, int end) {
    const Priority priority = history_.current(item.priority, end);
    if (priority.owner.index() != owner->index()) queue.setPriority(item, priority);
  };
  leaves_.visitUsedAt(*owner, leaving.time, [&](Node& leaf) { update(leaves_, leaf, leaf.end()); });
  checkpoints_.visitUsedAt(*owner, leaving.time, [&](Checkpoint& checkpoint) {
    update(checkpoints_, checkpoint, checkpoint.position());
  });
}

// Returns whether the checkpoint ends one of the turn's prefixes.
bool EvictionPolicy::giveToPrefix(const Turn& turn, Checkpoint& checkpoint) {
  const auto prefix = std::ranges::find(turn.prefixes, checkpoint.position(), &PrefixUse::position);
  if (prefix == turn.prefixes.end()) return false;
  checkpoints_.setPriority(checkpoint, renewedBy(*prefix, checkpoint, weights_.last(0, prefix->position)));
  return true;
}

// Weighs the checkpoints that the turn takes over together with those that it is going to take.
void EvictionPolicy::planWeights(Turn& turn, const Arrival& arrival) {
  const auto [begin, own] = ownCheckpoints(turn, arrival.prompt, arrival.lastPage, arrival.resumedAt);
  std::vector<int> positions = positionsOf(own);
  std::ranges::copy_if(arrival.planned, std::back_inserter(positions),
                       [&](int at) { return at > turn.sharedTokens; });
  Places places = turn.places;
  positions.push_back(places[indexOf(Landmark::kEnd)] = turn.promptTokens + kGuessedReplyTokens);
  const std::vector<double> weights = weightsAt(positions, turn, places, begin);
  for (size_t i = 0; i < own.size(); ++i)
    checkpoints_.setPriority(*own[i], {{Owner::kOpen}, history_.now(), weights[i]});
  for (size_t i = own.size(); i + 1 < positions.size(); ++i)
    turn.plannedWeights.emplace_back(positions[i], weights[i]);
}

void EvictionPolicy::reached(const Turn& turn, Checkpoint& checkpoint) {
  const int position = checkpoint.position();
  if (giveToPrefix(turn, checkpoint) || position <= turn.sharedTokens || isPrefix(checkpoint)) return;
  // A step may run past a planned checkpoint, so this one takes the weight of the latest planned at or before
  // it. None was planned within the reply, so those weigh 0 until the turn ends.
  const auto after = std::ranges::upper_bound(turn.plannedWeights, std::pair(position, HUGE_VAL));
  const bool isPlanned = after != turn.plannedWeights.begin() && position <= turn.promptTokens;
  checkpoints_.setPriority(checkpoint,
                           {{Owner::kOpen}, history_.now(), isPlanned ? std::prev(after)->second : 0});
}

void EvictionPolicy::closed(const Turn& turn, const TokenView& text, Node& lastPage, Node* tail) {
  Places places = turn.places;
  if (text.size() > turn.sharedTokens) places[indexOf(Landmark::kEnd)] = text.size();
  for (int& position : places) position = position <= text.size() ? position : 0;
  if (turn.isRecorded()) {
    HashedTokens hashed(text, lastPage);
    history_.recordTurn(turn.origin, hashed, turn.promptTokens, places);
  }
  if (model_.needsCheckpoints()) return weighCheckpoints(turn, text, lastPage, places);
  weighPages(turn, tail != nullptr ? *tail : lastPage,
             history_.chances(turn.origin.landmark, places)[indexOf(Landmark::kEnd)]);
}

// The reply's pages are of use only if the next turn resumes at the end.
void EvictionPolicy::weighPages(const Turn& turn, Node& last, double chanceOfEnd) {
  auto prefix = turn.prefixes.end();  // the shortest that has the node
  for (Node* node = &last; node->depth > 0; node = node->parent) {
    if (turn.purpose == Purpose::kGuess && node->end() <= turn.sharedTokens) return;
    while (prefix != turn.prefixes.begin() && node->end() <= std::prev(prefix)->position) --prefix;
    if (prefix != turn.prefixes.end()) {
      leaves_.setPriority(*node, renewedBy(*prefix, *node, 1));
    } else if (!isPrefix(*node)) {
      leaves_.setPriority(*node, {turn.owner(), history_.now(),
                                  node->begin() < turn.promptTokens ? 1 : chanceOfEnd, turn.isRecorded()});
    }
  }
}

void EvictionPolicy::weighCheckpoints(const Turn& turn, const TokenView& text, Node& lastPage,
                                      const Places& places) {
  startAging(turn, lastPage, turn.sharedTokens);
  const auto [begin, own] = ownCheckpoints(turn, text, lastPage, text.size());
  if (own.empty()) return;
  const std::vector<double> weights = weightsAt(positionsOf(own), turn, places, begin);
  for (size_t i = 0; i < own.size(); ++i)
    checkpoints_.setPriority(*own[i], {turn.owner(), history_.now(), weights[i], turn.isRecorded()});
}

// The weights of a turn's checkpoints at these positions, all after `begin`.
std::vector<double> EvictionPolicy::weightsAt(std::span<const int> positions, const Turn& turn,
                                              const Places& places, int begin) const {
  const Chances chances = history_.chances(turn.origin.landmark, places);
  const int tokens = positions.back() - begin;
  // An edit of an earlier message is taken to be equally likely at every token.
  const double editPerToken = chances[indexOf(Landmark::kEarlier)] / tokens;
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < positions.size(); ++i) {
    const int next = positions[std::min(i + 1, positions.size() - 1)];
    candidates.push_back({positions[i], editPerToken * (next - positions[i])});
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
    // Unless the next prompt appends, later messages can be shifted into place, as far as their windows are
    // kept.
    if (turn.shifts && mark > firstPlace) expect(mark, 1 - chances[indexOf(Landmark::kEnd)]);
  }

  // A conversation that takes much of the cache is better shortened than dropped whole, which needs
  // checkpoints along it. So `cut`, a guess at the chance of that, is spread over evenly spaced positions.
  // They are few enough for each to outweigh the conversation's last checkpoint, which is then evicted first.
  const double cut = weights_.pageBytes(tokens) / static_cast<double>(pools_.budget().maxBytes) / 2;
  const auto parts =
      static_cast<int>(std::sqrt(cut * weights_.pageBytes(tokens) / weights_.checkpointBytes()));
  for (int part = 1; part < parts; ++part) expect(begin + tokens / parts * part, cut / parts);
  return weights_.alongPath(begin, candidates);
}

void EvictionPolicy::rewound(Turn& turn, Node& lastPage, int length) {
  startAging(turn, lastPage, length + 1);
  turn.sharedTokens = std::min(turn.sharedTokens, length);
  std::erase_if(turn.prefixes, [&](const PrefixUse& prefix) { return prefix.position > length; });
}

// The checkpoints from `begin` on no longer count as an open sequence's.
void EvictionPolicy::startAging(const Turn& turn, Node& lastPage, int begin) {
  for (Node* node = &lastPage; node != nullptr && node->depth >= begin / kPageTokens; node = node->parent) {
    for (auto& [tail, checkpoint] : node->checkpoints) {
      if (checkpoint.priority.owner.type != Owner::kOpen || checkpoint.position() < begin) continue;
      checkpoints_.setPriority(checkpoint, {turn.owner(), history_.now(), checkpoint.priority.weight});
    }
  }
}

std::optional<Save> EvictionPolicy::saveQueued(Checkpoint& checkpoint, bool isHeld) {
  const Priority before = checkpoint.priority;
  if (before.owner.isSharedPrefix() || before.owner.type >= Owner::kOpen) return {};
  // If a sequence holds its pages, evicting it would free nothing, so it goes last of all.
  checkpoints_.setPriority(checkpoint, {{Owner::kSave}, history_.now(), isHeld ? HUGE_VAL : kWeightOfSave});
  return Save{before, checkpoint.serial};
}

void EvictionPolicy::saveEnded(Checkpoint& checkpoint, const Save& save) {
  // A changed serial means that a later turn has set its priority since, and that one stands.
  if (checkpoint.serial != save.serial) return;
  checkpoints_.setPriority(checkpoint, history_.current(save.before, checkpoint.position()));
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
  const auto value = [&](const Priority& priority) { return valueOf(priority); };
  // In a model that needs checkpoints, a leaf lies after its branch's last one, where nothing can resume. So
  // leaves go first.
  if (model_.hasFull() && leaves_.size() > 0) return leaves_.least(value);
  if (checkpoints_.size() > 0) return checkpoints_.least(value);
  return {};
}

double EvictionPolicy::valueOf(const Victim& victim) {
  if (Node* const* leaf = std::get_if<Node*>(&victim))
    return model_.needsCheckpoints() ? 0 : valueOf((*leaf)->priority);
  if (Checkpoint* const* checkpoint = std::get_if<Checkpoint*>(&victim))
    return valueOf((*checkpoint)->priority);
  return std::holds_alternative<SparePage>(victim) ? 0 : HUGE_VAL;
}

double EvictionPolicy::valueOf(const Turn& turn, int resumedAt) {
  const double weight = model_.needsCheckpoints() ? weights_.last(resumedAt, turn.promptTokens) : 1;
  return valueOf(Priority{turn.owner(), history_.now(), weight});
}

}  // namespace pagewise
