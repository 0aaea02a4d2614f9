#include "cache/evictor.h"

#include <bit>
#include <stdexcept>

namespace pagewise {
namespace {

// Something protected is worth as much as something unprotected that is this many times younger.
constexpr double kProtection = 1024;
// Conversations go on from their end, so its checkpoint outlasts a neighbour that would stand in for it.
constexpr int kLeastSavedAtEnd = 8192;
// But an end is worth at most this many times as much as a page. If it outlasted all the checkpoints before
// it, the branch could not be shortened, only lost.
constexpr double kMostEndOverPage = 1.5;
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
  for (Node* node = checkpoint.node; !node->anyCheckpointAlong(*next, accept) && node->depth > 0;
       node = node->parent) {
    next = &node->label;
  }
  return checkpoint.position() - previous;
}

// The page that a prompt has to match in order to pass the checkpoint, if the tree has one.
const Node* nodeThrough(const Checkpoint& checkpoint) {
  const Node& node = *checkpoint.node;
  if (checkpoint.tail.count == 0) return &node;
  if (node.recent != nullptr && node.recent->label.startsWith(checkpoint.tail)) return node.recent;
  const Node* child = PrefixTree::closestChild(node, checkpoint.tail);
  return child != nullptr && child->label.startsWith(checkpoint.tail) ? child : nullptr;
}

// The distance on to the next checkpoint along the branch last used, or 0 if there is none.
int gapAfter(const Checkpoint& checkpoint) {
  const Node* node = checkpoint.node;
  const auto later = node->checkpoints.upper_bound(checkpoint.tail);
  if (later != node->checkpoints.end() && later->first.startsWith(checkpoint.tail)) {
    return later->first.count - checkpoint.tail.count;
  }
  node = checkpoint.tail.count == 0 ? node->recent : nodeThrough(checkpoint);
  while (node != nullptr && node->checkpoints.empty()) node = node->recent;
  return node == nullptr ? 0 : node->end() - checkpoint.position();
}

}  // namespace

void Evictor::makeRoom(size_t bytes) {
  const Budget& budget = pools_.budget();
  const size_t usedBefore = budget.usedBytes;
  while (bytes > budget.maxBytes - budget.usedBytes) {
    if (!dropSpare() && !dropLeaf() && !dropCheckpoint() && !dropStranded()) {
      throw std::logic_error("cached pages have no holder");
    }
  }
  evictedBytes_ += usedBefore - budget.usedBytes;
}

void Evictor::makeRoomFrom(int group, PageId id) {
  const PagePool& pool = pools_[group];
  const bool hasRoom = pool.pageBytes() <= pools_.budget().maxBytes - pools_.budget().usedBytes;
  if (hasRoom || pool[id].live > 0 || pool[id].kept > 0 || pool[id].node == nullptr) return;
  tree_.dropPage(*pool[id].node, group);
  evictedBytes_ += pool.pageBytes();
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

bool Evictor::dropLeaf() {
  if (!model_.hasFull()) return false;
  const auto chanceOf = [&](const Node* leaf) { return chanceOfUse(leaf->lastUse, leaf->isProtected); };
  // An open sequence or a checkpoint may be on a leaf's page, and removing that leaf would free nothing.
  const auto isFree = [&](const Node* leaf) {
    return leaf->pages[0] == kNoPage || pools_[0][leaf->pages[0]].live + pools_[0][leaf->pages[0]].kept == 0;
  };
  Node* worst = nullptr;
  for (const bool isProtected : {false, true}) {
    const auto oldest = std::ranges::find_if(tree_.leaves(isProtected), isFree);
    if (oldest != tree_.leaves(isProtected).end() &&
        (worst == nullptr || chanceOf(*oldest) < chanceOf(worst)))
      worst = *oldest;
  }
  if (worst != nullptr) tree_.removeLeaf(*worst);
  return worst != nullptr;
}

bool Evictor::dropCheckpoint() {
  const std::vector<Checkpoint*>& all = tree_.checkpoints();
  int longest = 0;
  for (const Checkpoint* checkpoint : all) longest = std::max(longest, checkpoint->position());
  Checkpoint* worst = nullptr;
  double least = 0;
  for (size_t seen = 0, weighed = 0; seen < all.size() && weighed < kSampledCheckpoints; ++seen) {
    Checkpoint& checkpoint = *all[nextSample_++ % all.size()];
    if (!freesPages(checkpoint)) continue;
    ++weighed;
    const double worth = worthOf(checkpoint, longest);
    if (worst == nullptr || worth < least) worst = &checkpoint, least = worth;
  }
  if (worst != nullptr) tree_.dropCheckpoint(*worst);
  return worst != nullptr;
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

// What a checkpoint at this position takes, with some tokens of the full layers.
double Evictor::bytesOf(int position, int fullTokens) const {
  double bytes = 0;
  for (const Group& group : model_.groups()) {
    const int pages = group.storage == Storage::kState    ? 1
                      : group.storage == Storage::kWindow ? pagesFor(position - group.firstNeeded(position))
                                                          : pagesFor(fullTokens);
    bytes += pages * static_cast<double>(group.pageBytes);
  }
  return bytes;
}

// A checkpoint saves about half of the gap that it splits, for edits in the other half, so dropping the one
// that leaves the least gap keeps the rest evenly spread. One that was planned for a reason also expects that
// reason. The last of a branch stands and falls with the pages of the gap before it.
double Evictor::worthOf(const Checkpoint& checkpoint, int editRange) const {
  const int before = gapBefore(checkpoint, false);
  const int after = gapAfter(checkpoint);
  const Node* through = nodeThrough(checkpoint);
  const bool isProtected = checkpoint.isProtected || (through != nullptr && through->isProtected);
  const uint64_t passedAt = std::max(checkpoint.wantedAt, through == nullptr ? 0 : through->lastUse);

  // Among equal gaps, every other one goes first.
  const double rank = 1 + std::countr_zero(static_cast<unsigned>(checkpoint.position() / before)) / 64.0;
  const double passing = after == 0 ? before : rank * (before + after) * (before + after) / 4 / editRange;
  int planned = checkpoint.purpose == Purpose::kInterval ? 0 : before;
  if (checkpoint.purpose == Purpose::kMarked)
    planned = std::max(gapBefore(checkpoint, true), kLeastSavedAtMark);
  if (checkpoint.purpose >= Purpose::kEnd && after == 0) planned = std::max(planned, kLeastSavedAtEnd);
  const double saved = std::max(passing * chanceOfUse(passedAt, isProtected),
                                planned * chanceOfUse(checkpoint.wantedAt, isProtected));
  const double worth = saved / bytesOf(checkpoint.position(), after == 0 ? before : 0);
  if (after > 0 || !model_.hasFull()) return worth;
  const double pageWorth =
      kPageTokens * chanceOfUse(passedAt, isProtected) / static_cast<double>(pools_[0].pageBytes());
  return std::min(worth, kMostEndOverPage * pageWorth);
}

}  // namespace pagewise
