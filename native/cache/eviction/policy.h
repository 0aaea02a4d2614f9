// The one place that decides what the cache keeps. The tree and the sequences report to it, and Evictor asks
// it what goes next.
//
// A leaf's or a checkpoint's value is its weight, which is set when its turn ends, times the rate at which
// owners of its kind come back after being silent for as long as its owner has.
// docs/internals/eviction.md explains both.
#pragma once

#include <optional>
#include <variant>

#include "cache/eviction/checkpoint_weights.h"
#include "cache/eviction/turn_history.h"

namespace pagewise {

// Why a sequence was opened. Only a turn goes into the history.
enum class Purpose : uint8_t {
  kTurn,
  kPin,
  kGuess,  // it computes ahead what a conversation's next prompt will probably start with
};

// What the policy remembers of an open sequence.
struct Turn {
  TurnHistory::Origin origin = {};
  int sharedTokens = 0;  // the checkpoints up to here are kept for others, so it does not weigh them
  int promptTokens = 0;
  Places places{};
  std::vector<PrefixUse> prefixes = {};  // shortest first; the last may be used by this turn alone
  std::vector<int> marks = {};           // in order
  // By position, what its checkpoints are expected to weigh when it ends.
  std::vector<std::pair<int, double>> plannedWeights = {};
  bool shifts = false;
  Purpose purpose = Purpose::kTurn;

  bool isRecorded() const { return purpose == Purpose::kTurn; }
  Owner owner() const { return Owner::counted(Owner::kConversation, origin.number); }
};

// What the cache had of a new sequence's prompt.
struct Arrival {
  const TokenView& prompt;
  std::span<const int> marks;
  Node& lastPage;  // the last page that matches whole, or the root
  int matched;     // tokens, up to the most that may be reused
  bool diverges;   // cached tokens go on from there, and differ
  int resumedAt;
  const Checkpoint* resumedFrom;
  std::vector<int> planned;  // the positions of its checkpoints to come, in order
  int nearEnd;               // the position of Landmark::kNearEnd
  int checkpointInterval;    // 0 if the model takes none
  bool shifts;
  Purpose purpose;
};

// What the policy remembers of a checkpoint while a store has yet to read it.
struct Save {
  Priority before;
  uint64_t serial;
};

class EvictionPolicy {
 public:
  struct SparePage {
    int group;
    PageId page;
  };
  // std::monostate if nothing is left.
  using Victim = std::variant<std::monostate, SparePage, Node*, Checkpoint*>;

  EvictionPolicy(const Model& model, const Pools& pools) : model_(model), pools_(pools), weights_(model) {}

  // Called by the tree. None of these can fail.
  void created(Node& node);
  void becameIdleLeaf(Node& node) {
    leaves_.setPriority(node, history_.current(node.priority, node.end()));
    leaves_.add(node);
  }
  void ceasedToBeIdleLeaf(Node& node) { leaves_.remove(node); }
  void created(Checkpoint& checkpoint);
  void dropped(Checkpoint& checkpoint) { checkpoints_.remove(checkpoint); }

  // Called by sequences. `lastPage` is the node of the text's last whole page, and `tail` that of the rest,
  // if any.
  Turn opened(const Arrival& arrival);
  // `opened`, or what followed it, has thrown, so no sequence will close the turn. It cannot fail.
  void failedToOpen(Node& lastPage) { startAging({}, lastPage, 0); }
  void reached(const Turn& turn, Checkpoint& checkpoint);
  void closed(const Turn& turn, const TokenView& text, Node& lastPage, Node* tail);
  // The sequence is about to lose its tokens from `length` on. It cannot fail.
  void rewound(Turn& turn, Node& lastPage, int length);
  // Called for stores. A checkpoint that is waiting to be saved goes last. One that is restored is about to
  // be used.
  std::optional<Save> saveQueued(Checkpoint& checkpoint, bool isHeld);
  void saveEnded(Checkpoint& checkpoint, const Save& save);
  void restored(Checkpoint& checkpoint, bool isResumePoint);

  Victim nextVictim();
  double valueOf(const Victim& victim);
  // The value that an open turn's prompt will have, from the length at which it resumed.
  double valueOf(const Turn& turn, int resumedAt);

  size_t queuedLeaves() const { return leaves_.size(); }
  size_t queuedCheckpoints() const { return checkpoints_.size(); }

 private:
  double valueOf(const Priority& priority) { return priority.weight * history_.returnRate(priority); }
  void placeTurn(Turn& turn, const Arrival& arrival, HashedTokens& hashed);
  void usePrefixes(Turn& turn, const Arrival& arrival, HashedTokens& hashed);
  void leave(const TurnHistory::Leaving& leaving);
  void startAging(const Turn& turn, Node& lastPage, int begin);
  bool giveToPrefix(const Turn& turn, Checkpoint& checkpoint);
  void weighPages(const Turn& turn, Node& last, double chanceOfEnd);
  void weighCheckpoints(const Turn& turn, const TokenView& text, Node& lastPage, const Places& places);
  void planWeights(Turn& turn, const Arrival& arrival);
  std::vector<double> weightsAt(std::span<const int> positions, const Turn& turn, const Places& places,
                                int begin) const;

  const Model& model_;
  const Pools& pools_;
  CheckpointWeights weights_;
  TurnHistory history_;
  EvictionQueue<Node> leaves_;
  EvictionQueue<Checkpoint> checkpoints_;
};

}  // namespace pagewise
