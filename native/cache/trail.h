#pragma once

#include "cache/store.h"

namespace pagewise {

// A sequence's place in the prefix tree, through which it offers its pages to others.
class Trail {
 public:
  Trail(Store& store, PrefixTree::Anchor anchor) : store_(&store), anchor_(std::move(anchor)) {}

  // The node of the sequence's last whole page.
  Node* anchor() const { return anchor_.get(); }
  std::vector<Node*> path() const;
  // `reusedTokens` were cached before, so a checkpoint among them is protected whatever `protects` says.
  void setProtection(bool protects, int reusedTokens) { protects_ = protects, reusedTokens_ = reusedTokens; }

  // Publishes the pages that have become whole. Where the tree has the same bytes already, the sequence
  // takes the tree's page, so no work may be running on `pages`.
  void advance(const Text& text, Holdings& pages);
  void publishTail(const Text& text, const Holdings& pages);
  // Makes up for pages of the path that were evicted while the sequence had copies of its own.
  void refill(const Holdings& pages);
  void rewindTo(int length);

  // Takes the present state, and does nothing unless the sequence still has its windows at `length`.
  void checkpoint(const Text& text, const Holdings& pages, int length, Purpose purpose);

 private:
  void offer(Node& node, const Holdings& pages);

  Store* store_;
  PrefixTree::Anchor anchor_;
  bool protects_ = false;
  int reusedTokens_ = 0;
};

}  // namespace pagewise
