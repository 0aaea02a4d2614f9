#include "cache/eviction/evictor.h"

#include <stdexcept>

namespace pagewise {

void Evictor::makeRoom(size_t bytes) {
  const Budget& budget = pools_.budget();
  while (bytes > budget.maxBytes - budget.usedBytes) evict(policy_.nextVictim());
}

bool Evictor::makeRoomBelow(size_t bytes, double value) {
  if (!canMakeRoom(bytes)) return false;
  for (const Budget& budget = pools_.budget(); bytes > budget.maxBytes - budget.usedBytes;) {
    const EvictionPolicy::Victim victim = policy_.nextVictim();
    if (policy_.valueOf(victim) > value) return false;
    evict(victim);
  }
  return true;
}

void Evictor::evict(const EvictionPolicy::Victim& victim) {
  const size_t usedBefore = pools_.budget().usedBytes;
  if (const auto* spare = std::get_if<EvictionPolicy::SparePage>(&victim)) {
    tree_.dropPage(*pools_[spare->group][spare->page].node, spare->group);
  } else if (Node* const* leaf = std::get_if<Node*>(&victim)) {
    tree_.removeLeaf(**leaf);
  } else if (Checkpoint* const* checkpoint = std::get_if<Checkpoint*>(&victim)) {
    tree_.dropCheckpoint(**checkpoint);
  } else {
    dropFromAnchoredPath();
  }
  evictedBytes_ += usedBefore - pools_.budget().usedBytes;
}

void Evictor::makeRoomFrom(int group, PageId id) {
  const PagePool& pool = pools_[group];
  const bool hasRoom = pool.pageBytes() <= pools_.budget().maxBytes - pools_.budget().usedBytes;
  if (hasRoom || pool[id].live > 0 || pool[id].kept > 0 || pool[id].node == nullptr) return;
  tree_.dropPage(*pool[id].node, group);
  evictedBytes_ += pool.pageBytes();
}

// The last resort, when no leaf or checkpoint is left. The tree may still hold a page on an anchored path
// that no sequence uses, because the sequence has its own copy or is being shifted. Each search goes on where
// the last one stopped.
void Evictor::dropFromAnchoredPath() {
  const std::vector<Page>& pages = pools_[0].pages();
  for (size_t seen = 0; seen < pages.size(); ++seen) {
    const Page& page = pages[nextToScan_++ % pages.size()];
    if (page.live == 0 && page.node != nullptr) return tree_.dropPage(*page.node, 0);
  }
  throw std::logic_error("cached pages have no holder");
}

}  // namespace pagewise
