#include "cache/tree_cursor.h"

#include "cache/page_view.h"

namespace pagewise {

std::vector<Node*> TreeCursor::path() const {
  std::vector<Node*> path(anchor_->depth + 1);
  for (Node* node = anchor(); node != nullptr; node = node->parent) path[node->depth] = node;
  return path;
}

void TreeCursor::offer(Node& node, const PageTables& pages) {
  for (int group = 0; group < core_->model.tokenGroups(); ++group) {
    const PageId page = pages[group].at(node.depth - 1);
    if (page != kNoPage && node.pages[group] == kNoPage && core_->pools[group][page].node == nullptr) {
      core_->tree.setPage(node, group, page);
    }
  }
}

void TreeCursor::advance(const TokenView& text, PageTables& pages) {
  while (anchor_->end() + kPageTokens <= text.size()) {
    const PageKey pageKey = text.pageKey(anchor_->end(), anchor_->end() + kPageTokens);
    // Each node is anchored at once, so that a failure leaves none behind that holds nothing.
    anchor_ = {core_->tree, core_->tree.insert(*anchor(), pageKey, text.exactTokens)};
    Node* node = anchor();
    offer(*node, pages);
    for (int group = 0; group < core_->model.tokenGroups(); ++group) {
      const PagePool& pool = core_->pools[group];
      const PageId mine = pages[group].at(node->depth - 1);
      const PageId theirs = node->pages[group];
      if (mine != theirs && mine != kNoPage && theirs != kNoPage && pool[theirs].from <= pool[mine].from &&
          haveSameBytes(pool, mine, theirs)) {
        pages[group].set(node->depth - 1, theirs);
      }
    }
  }
}

void TreeCursor::publishTail(const TokenView& text, const PageTables& pages) {
  const PageKey tail = text.tail(text.size());
  if (tail.count == 0 || core_->model.tokenGroups() == 0) {
    tail_ = {};
    return;
  }
  tail_ = {core_->tree, core_->tree.insert(*anchor(), tail, text.exactTokens)};
  // If the node is longer than the tail, this sequence's pages lack its later tokens, and cannot serve it.
  if (tail_->pageKey.count == tail.count) offer(*tail_.get(), pages);
}

void TreeCursor::refill(const PageTables& pages) {
  for (Node* node = anchor(); node->depth > 0; node = node->parent) offer(*node, pages);
}

void TreeCursor::rewindTo(int length) {
  tail_ = {};
  anchor_ = {core_->tree, anchor_->ancestorAt(length / kPageTokens)};
}

Checkpoint* TreeCursor::checkpoint(const TokenView& text, const PageTables& pages, int length) {
  const Model& model = core_->model;
  if (!model.needsCheckpoints() || length == 0 || text.spanSplitBy(length) != nullptr) return nullptr;
  for (int group = 0; group < model.tokenGroups(); ++group) {
    if (!pages[group].holds(model.groups()[group].firstNeeded(length))) return nullptr;
  }
  return &core_->tree.addCheckpoint(*anchor_->ancestorAt(length / kPageTokens), text.tail(length),
                                    text.exactTokens, pages);
}

}  // namespace pagewise
