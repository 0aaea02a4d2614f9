#pragma once

#include <set>
#include <utility>

#include "cache/node.h"

namespace pagewise {

// Remembers where the latest evicted branches began, so that a miss can be reported as `evicted`.
class EvictedBranches {
 public:
  // Notes that the node is being evicted. Its branch now begins there, so its children's entries are dropped.
  void remember(const Node& node);
  // The most tokens that `pageKey` has in common with an evicted child of this node.
  int commonWith(const Node& parent, const PageKey& pageKey) const;
  void clear();

 private:
  // The hash of the parent's path, and the child's tokens.
  using Generation = std::set<std::pair<uint64_t, PageKey>>;

  Generation newer_;
  Generation older_;
};

}  // namespace pagewise
