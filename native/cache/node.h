// The parts of the prefix tree.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>

#include "cache/page_table.h"
#include "cache/text.h"

namespace pagewise {

// Why a checkpoint was taken, from the least to the most likely to be resumed from.
enum class Purpose : uint8_t {
  kInterval,
  kBranch,  // where a prompt left the tree, or near a prompt's end
  kEnd,
  kMarked,
};

// All that a sequence needs to resume at one length, apart from whole pages of full layers.
struct Checkpoint {
  Node* node;  // the last whole page before it
  Label tail;  // its tokens after that
  Holdings pages;
  int exactTokens;
  Purpose purpose;
  bool isProtected;
  uint64_t wantedAt;  // when it was last planned or resumed from
  size_t listedAt;

  int position() const;

  void want(uint64_t now, Purpose reason, bool protect) {
    wantedAt = now;
    purpose = std::max(purpose, reason);
    isProtected |= protect;
  }
};

struct ByLabel {
  using is_transparent = void;
  static const Label& of(const Label& label) { return label; }
  static const Label& of(const Node* node);
  template <class Left, class Right>
  bool operator()(const Left& left, const Right& right) const {
    return of(left) < of(right);
  }
};

struct ByLastUse {
  bool operator()(const Node* left, const Node* right) const;
};

using Leaves = std::set<Node*, ByLastUse>;
using Scope = std::u16string;

// One page of tokens. Siblings may start alike, as the copies of a page do, but none is a prefix of another.
// Only a whole page has children. A root has no tokens, and stands for a scope.
struct Node {
  Label label;
  Node* parent = nullptr;
  Node* recent = nullptr;  // the child to try first
  int depth = 0;           // its page's index plus one
  int users = 0;
  int exactTokens = kAllExact;
  bool wasReused = false;
  bool isProtected = false;
  uint64_t lastUse = 0;
  // By group. A window's page goes missing when room is needed, and a full layer's as a last resort.
  std::array<PageId, kMaxTokenGroups> pages{};
  std::map<Label, Checkpoint> checkpoints;
  std::set<Node*, ByLabel> children;
  uint64_t serial = 0;
  uint64_t pathHash = 0;
  const Node* root = nullptr;
  const Scope* scope = nullptr;  // of a root
  // Its entry among the idle leaves while it is not one, so that letting go of a node needs no memory.
  Leaves::node_type listing = {};
  // Whole pages with the same tokens in the same scope, wherever they lie.
  Node* olderTwin = nullptr;
  Node* newerTwin = nullptr;

  int begin() const { return (depth - 1) * kPageTokens; }
  int end() const { return depth == 0 ? 0 : begin() + label.count; }
  // Nothing depends on it.
  bool isIdleLeaf() const { return children.empty() && users == 0 && checkpoints.empty(); }

  Node* ancestorAt(int wanted) {
    Node* node = this;
    while (node->depth > wanted) node = node->parent;
    return node;
  }

  // Calls visit(checkpoint) for those whose tail is a prefix of `next`, latest first, until it returns true.
  template <class Visit>
  bool anyCheckpointAlong(const Label& next, Visit visit) {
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

inline const Label& ByLabel::of(const Node* node) { return node->label; }
inline bool ByLastUse::operator()(const Node* left, const Node* right) const {
  return std::pair(left->lastUse, left->serial) < std::pair(right->lastUse, right->serial);
}
inline int Checkpoint::position() const { return node->end() + tail.count; }

}  // namespace pagewise
