// A radix tree over pages of tokens. It holds what is cached, and reports to the policy, which chooses what
// goes. A call that adds to it changes nothing if an allocation fails, and one that removes from it cannot
// fail.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "cache/evicted_branches.h"
#include "cache/eviction/policy.h"
#include "cache/node.h"

namespace pagewise {

// How far some tokens follow the tree.
struct Match {
  std::vector<Node*> path;  // the root, then the pages that match whole
  Node* tail = nullptr;     // the child of the path's end that matches the most further tokens
  int tokens = 0;
  bool treeGoesOn = false;  // whether the tree has further tokens, which differ

  Node* nodeAt(int page) const { return page + 1 < static_cast<int>(path.size()) ? path[page + 1] : tail; }
  // The tree's page that has this token and the later ones of its node, or kNoPage.
  PageId pageWith(const Pools& pools, int group, int position) const {
    const Node* node = nodeAt(position / kPageTokens);
    const PageId page = node == nullptr ? kNoPage : node->pages[group];
    return page != kNoPage && pools[group][page].from <= position % kPageTokens ? page : kNoPage;
  }
  int exactTokens() const;
};

class PrefixTree {
 public:
  // Keeps a node, and so its ancestors, in the tree.
  class Anchor {
   public:
    Anchor() = default;
    Anchor(PrefixTree& tree, Node* node);
    Anchor(const Anchor& other);
    Anchor(Anchor&& other) noexcept : tree_(other.tree_), node_(std::exchange(other.node_, nullptr)) {}
    Anchor& operator=(Anchor other) noexcept;
    ~Anchor();

    Node* get() const { return node_; }
    Node* operator->() const { return node_; }

   private:
    PrefixTree* tree_ = nullptr;
    Node* node_ = nullptr;
  };

  PrefixTree(const Model& model, Pools& pools, EvictionPolicy& policy)
      : model_(model), pools_(pools), policy_(policy) {}
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;
  ~PrefixTree() { clear(); }

  Anchor root(const Scope& scope);
  // Null if the scope has nothing.
  Node* findRoot(const Scope& scope) const;
  // Follows `text` on from the last node of `path`.
  static Match match(std::vector<Node*> path, const TokenView& text);
  // Makes later matches try the path to this node first.
  static void tryFirst(Node& node);
  // The child that starts most like `pageKey`, if any starts like it at all.
  static Node* closestChild(const Node& parent, const PageKey& pageKey);
  // The newest few pages of the scope with these tokens, at any position.
  std::vector<Node*> findAnywhere(const Node& root, const PageKey& pageKey) const;

  // The child that starts with `pageKey`, made or lengthened if need be. A lengthened one loses its pages.
  Node* insert(Node& parent, const PageKey& pageKey, int exactTokens);
  void setPage(Node& node, int group, PageId page);
  // Drops the node's page of this group, and removes any nodes that then hold nothing.
  void dropPage(Node& node, int group);
  void removeLeaf(Node& node);

  // Copies nothing: the checkpoint holds the state and those of `pages` that are needed to resume after
  // `tail`. `node` must be on an anchored path.
  Checkpoint& addCheckpoint(Node& node, const PageKey& tail, int exactTokens, const PageTables& pages);
  void dropCheckpoint(Checkpoint& checkpoint);
  // Drops the checkpoints and the node's reference that hold this page, so that the sequence that also holds
  // it may overwrite its later slots.
  void dropReferencesTo(int group, PageId page);

  // Drops all but the anchored paths and their live pages.
  void clear();

  const std::vector<Checkpoint*>& checkpoints() const { return checkpoints_; }
  const EvictedBranches& evictedBranches() const { return evictedBranches_; }
  // Parents come before their children.
  std::vector<Node*> nodes() const;

 private:
  template <class Change>
  void change(Node& node, Change apply);
  std::unique_ptr<Node> makeNode(Node* parent, const PageKey& pageKey);
  Node* addChild(Node& parent, const PageKey& pageKey);
  void addToIndex(Node& node);
  void removeFromIndex(Node& node);
  void prune(Node* node);
  void erase(Node& node);
  void eraseCheckpoint(Checkpoint& checkpoint);
  void clearNode(Node& node);

  const Model& model_;
  Pools& pools_;
  EvictionPolicy& policy_;
  std::unordered_map<Scope, Node*> roots_;
  std::unordered_map<uint64_t, Node*> byContent_;
  std::vector<Checkpoint*> checkpoints_;
  EvictedBranches evictedBranches_;
};

}  // namespace pagewise
