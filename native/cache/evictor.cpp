#include "cache/evictor.h"

#include <bit>
#include <stdexcept>

namespace pagewise {
namespace {

// Something protected is worth as much as something unprotected that is this many times younger.
constexpr double kProtection = 1024;
// An edit is taken to fall anywhere in a prompt of this length.
constexpr double kEditRange = 65536;
// Conversations go on from their end, so its checkpoint outlasts a neighbour that would stand in for it.
constexpr int kLeastSavedAtEnd = 8192;
constexpr int kLeastSavedAtMark = 512;
// Weighing a checkpoint walks the tree, so many of them are sampled in turn.
constexpr size_t kSampledCheckpoints = 64;

// The distance back to the nearest checkpoint, or to the nearest marked one.
int gapBefore(const Checkpoint& checkpoint, bool toMark) {
  int previous = 0;
  const auto accept = [&](const Checkpoint& other) {
    if (&other == &checkpoint || (toMark && other.purpose != Purpose::kMarked)) return false;
    previous = other.position();
    return true;
  };
  const Label* next = &checkpoint.tail;
  for (Node* node = checkpoint.node; node != nullptr && !node->anyCheckpointAlong(*next, accept);
       node = node->parent) {
    next = &node->label;
  }
  return checkpoint.position() - previous;
}

// The distance on to the next checkpoint or the end, along the branch last used.
int gapAfter(const Checkpoint& checkpoint) {
  const Node* node = checkpoint.node;
  const auto later = node->checkpoints.upper_bound(checkpoint.tail);
  if (later != node->checkpoints.end() && later->first.startsWith(checkpoint.tail)) {
    return later->first.count - checkpoint.tail.count;
  }
  node = checkpoint.tail.count == 0 ? node->recent : PrefixTree::closestChild(*node, checkpoint.tail);
  if (node == nullptr) return 0;
  while (node->checkpoints.empty() && node->recent != nullptr) node = node->recent;
  return std::max(0, node->end() - checkpoint.position());
}

}  // namespace

Evictor::Evictor(const Model& model, Pools& pools, PrefixTree& tree)
    : model_(model), pools_(pools), tree_(tree) {
  for (const Group& group : model.groups()) {
    if (group.storage == Storage::kFull) continue;
    const int pages = group.storage == Storage::kState ? 1 : pagesFor(group.window);
    checkpointBytes_ += pages * static_cast<double>(group.pageBytes);
  }
}

void Evictor::makeRoom(size_t bytes) {
  const Budget& budget = pools_.budget();
  const size_t usedBefore = budget.usedBytes;
  Candidate<Checkpoint> checkpoint;
  size_t checkpointsWeighed = 0;  // how many there were then; any removal may have taken the candidate
  while (bytes > budget.maxBytes - budget.usedBytes) {
    if (dropSpare()) continue;
    if (checkpointsWeighed != tree_.checkpoints().size()) {
      checkpointsWeighed = tree_.checkpoints().size();
      checkpoint = worstCheckpoint();
    }
    const Candidate<Node> leaf = worstLeaf();
    if (checkpoint.victim != nullptr && (leaf.victim == nullptr || checkpoint.worth <= leaf.worth)) {
      tree_.dropCheckpoint(*checkpoint.victim);
    } else if (leaf.victim != nullptr) {
      tree_.removeLeaf(*leaf.victim);
    } else if (!dropStranded()) {
      throw std::logic_error("cached pages have no holder");
    }
  }
  evictedBytes_ += usedBefore - budget.usedBytes;
}

void Evictor::regret(const Ghosts::Ghost& ghost) {
  if (!ghost.wasProtected) protectedSince_ = std::max(protectedSince_, ghost.lastUse);
}

bool Evictor::dropSpare() {
  for (int group = 0; group < model_.tokenGroups(); ++group) {
    const PageId page = pools_[group].oldestSpare();
    if (page == kNoPage) continue;
    tree_.dropPage(*pools_[group][page].node, group);
    return true;
  }
  return false;
}

// A page on the way to an open sequence, which has a copy of its own or is moving away from it.
bool Evictor::dropStranded() {
  for (const Page& page : pools_[0].pages()) {
    if (page.live > 0 || page.node == nullptr) continue;
    tree_.dropPage(*page.node, 0);
    return true;
  }
  return false;
}

double Evictor::chanceOfUse(uint64_t lastUse, bool isProtected) const {
  return (isProtected && lastUse >= protectedSince_ ? kProtection : 1) /
         static_cast<double>(tree_.now() - lastUse + 1);
}

Evictor::Candidate<Node> Evictor::worstLeaf() const {
  Candidate<Node> worst;
  if (!model_.hasFull()) return worst;
  const PagePool& pool = pools_[0];
  for (const bool isProtected : {false, true}) {
    for (Node* leaf : tree_.leaves(isProtected)) {
      if (leaf->pages[0] != kNoPage && pool[leaf->pages[0]].live > 0) continue;
      const double worth =
          kPageTokens * chanceOfUse(leaf->lastUse, isProtected) / static_cast<double>(pool.pageBytes());
      if (worst.victim == nullptr || worth < worst.worth) worst = {leaf, worth};
      break;
    }
  }
  return worst;
}

Evictor::Candidate<Checkpoint> Evictor::worstCheckpoint() {
  const std::vector<Checkpoint*>& all = tree_.checkpoints();
  Candidate<Checkpoint> worst;
  for (size_t seen = 0, weighed = 0; seen < all.size() && weighed < kSampledCheckpoints; ++seen) {
    Checkpoint& checkpoint = *all[nextSample_++ % all.size()];
    if (!freesPages(checkpoint)) continue;
    ++weighed;
    const double worth = worthOf(checkpoint);
    if (worst.victim == nullptr || worth < worst.worth) worst = {&checkpoint, worth};
  }
  return worst;
}

bool Evictor::freesPages(const Checkpoint& checkpoint) const {
  for (int group = 0; group < pools_.size(); ++group) {
    const PageTable& table = checkpoint.pages[group];
    for (int index = table.first(); index < table.end(); ++index) {
      if (pools_[group][table.at(index)].live == 0) return true;
    }
  }
  return false;
}

// A checkpoint saves the gap before it whenever an edit falls in the gap after it, so dropping the least
// product keeps the rest evenly spread. One that was planned for a reason also expects that reason.
double Evictor::worthOf(const Checkpoint& checkpoint) const {
  const int before = gapBefore(checkpoint, false);
  // Among equal gaps, every other one goes first.
  const double rank = 1 + std::countr_zero(static_cast<unsigned>(checkpoint.position() / before)) / 64.0;
  const double edits = rank * before * gapAfter(checkpoint) / kEditRange;
  int planned = 0;
  if (checkpoint.purpose == Purpose::kBranch) planned = before;
  if (checkpoint.purpose == Purpose::kMarked)
    planned = std::max(gapBefore(checkpoint, true), kLeastSavedAtMark);
  if (checkpoint.purpose == Purpose::kEnd) planned = std::max(before, kLeastSavedAtEnd);
  return (edits * chanceOfUse(checkpoint.passedAt, checkpoint.isProtected) +
          planned * chanceOfUse(checkpoint.wantedAt, checkpoint.isProtected)) /
         checkpointBytes_;
}

}  // namespace pagewise
