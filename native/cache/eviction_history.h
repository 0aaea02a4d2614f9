#pragma once

#include <set>
#include <utility>

#include "cache/node.h"

namespace pagewise {

// A bounded record of where evicted branches began, which explains misses.
class EvictionHistory {
 public:
  // Takes the place of the node's children.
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
