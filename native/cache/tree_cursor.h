#pragma once

#include "cache/cache_core.h"

namespace pagewise {

// A sequence's place in the prefix tree, through which it publishes its pages for others to reuse.
class TreeCursor {
 public:
  TreeCursor(CacheCore& core, PrefixTree::Anchor anchor) : core_(&core), anchor_(std::move(anchor)) {}

  // The node of the sequence's last whole page.
  Node* anchor() const { return anchor_.get(); }
  // The node that had its later tokens when it last published them, or null.
  Node* tail() const { return tail_.get(); }
  std::vector<Node*> path() const;

  // Publishes the pages that have become whole. Where the tree has the same bytes already, the sequence
  // takes the tree's page, so no work may be running on `pages`.
  void advance(const TokenView& text, PageTables& pages);
  void publishTail(const TokenView& text, const PageTables& pages);
  // Gives the sequence's own pages to those nodes on its path whose pages have been evicted.
  void refill(const PageTables& pages);
  void rewindTo(int length);

  // Takes a checkpoint at `length`, with the sequence's present state. Returns null if the model needs none,
  // if `length` is 0 or splits a media span, or if the windows there have been released.
  Checkpoint* checkpoint(const TokenView& text, const PageTables& pages, int length);

 private:
  // Gives the node the sequence's page in each group where it has none.
  void offer(Node& node, const PageTables& pages);

  CacheCore* core_;
  PrefixTree::Anchor anchor_;
  PrefixTree::Anchor tail_;
};

}  // namespace pagewise
