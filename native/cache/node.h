// The parts of the prefix tree.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>

#include "cache/eviction/queue.h"
#include "cache/page_table.h"
#include "cache/token_view.h"

namespace pagewise {

// All that a sequence needs to resume at one length, apart from whole pages of full layers.
struct Checkpoint : Queued {
  Checkpoint(Node& node, const PageKey& tail, PageTables pages, int exactTokens)
      : node(&node), tail(tail), pages(std::move(pages)), exactTokens(exactTokens) {}

  Node* node;    // the last whole page before it
  PageKey tail;  // its tokens after that
  PageTables pages;
  int exactTokens;
  size_t listedAt = 0;  // its index in PrefixTree::checkpoints()

  int position() const;
};

struct ByPageKey {
  using is_transparent = void;
  static const PageKey& of(const PageKey& pageKey) { return pageKey; }
  static const PageKey& of(const Node* node);
  template <class Left, class Right>
  bool operator()(const Left& left, const Right& right) const {
    return of(left) < of(right);
  }
};

using Scope = std::u16string;

// One page of tokens. Siblings start alike if their sequences diverge within the page, but none is a prefix
// of another. Only a whole page has children. A root has no tokens, and stands for a scope.
struct Node : Queued {
  PageKey pageKey;
  Node* parent = nullptr;
  Node* recent = nullptr;  // the child to try first
  int depth = 0;           // its page's index plus one
  int users = 0;           // the anchors on it
  int exactTokens = kAllExact;
  // By group. A page is kNoPage once it is evicted while the node stays. That is usual for a window, and a
  // last resort for full layers.
  std::array<PageId, kMaxTokenGroups> pages{};
  std::map<PageKey, Checkpoint> checkpoints;
  std::set<Node*, ByPageKey> children;
  uint64_t pathHash = 0;
  const Node* root = nullptr;
  const Scope* scope = nullptr;  // of a root
  // A list of the scope's whole pages that have the same tokens, at any position. Splices are found by it.
  Node* olderDuplicate = nullptr;
  Node* newerDuplicate = nullptr;

  int begin() const { return (depth - 1) * kPageTokens; }
  int end() const { return depth == 0 ? 0 : begin() + pageKey.count; }
  // Whether nothing depends on it, so that it can be evicted.
  bool isIdleLeaf() const { return children.empty() && users == 0 && checkpoints.empty(); }

  Node* ancestorAt(int wanted) {
    Node* node = this;
    while (node->depth > wanted) node = node->parent;
    return node;
  }

  // Calls visit(checkpoint) for those whose tail is a prefix of `next`, latest first, until it returns true.
  template <class Visit>
  bool anyCheckpointAlong(const PageKey& next, Visit visit) {
    for (auto after = checkpoints.upper_bound(next); after != checkpoints.begin();) {
      --after;
      const int common = next.commonWith(after->first);
      if (common < after->first.count) {
        after = checkpoints.upper_bound(next.prefix(common));
      } else if (visit(after->second)) {
        return true;
      }
    }
    return false;
  }
};

inline const PageKey& ByPageKey::of(const Node* node) { return node->pageKey; }
inline int Checkpoint::position() const { return node->end() + tail.count; }

}  // namespace pagewise
