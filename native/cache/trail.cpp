#include "cache/trail.h"

#include "cache/page_view.h"

namespace pagewise {

std::vector<Node*> Trail::path() const {
  std::vector<Node*> path(anchor_->depth + 1);
  for (Node* node = anchor(); node != nullptr; node = node->parent) path[node->depth] = node;
  return path;
}

void Trail::offer(Node& node, const Holdings& pages) {
  for (int group = 0; group < store_->model.tokenGroups(); ++group) {
    const PageId page = pages[group].at(node.depth - 1);
    if (page != kNoPage && node.pages[group] == kNoPage && store_->pools[group][page].node == nullptr) {
      store_->tree.setPage(node, group, page);
    }
  }
}

void Trail::advance(const Text& text, Holdings& pages) {
  while (anchor_->end() + kPageTokens <= text.size()) {
    const Label label = text.label(anchor_->end(), anchor_->end() + kPageTokens);
    // Each node is anchored at once, so that a failure leaves none behind that holds nothing.
    anchor_ = {store_->tree, store_->tree.insert(*anchor(), label, text.exactTokens, protects_)};
    Node* node = anchor();
    offer(*node, pages);
    for (int group = 0; group < store_->model.tokenGroups(); ++group) {
      const PagePool& pool = store_->pools[group];
      const PageId mine = pages[group].at(node->depth - 1);
      const PageId theirs = node->pages[group];
      if (mine != theirs && mine != kNoPage && theirs != kNoPage && pool[theirs].from <= pool[mine].from &&
          haveSameBytes(pool, mine, theirs)) {
        pages[group].set(node->depth - 1, theirs);
      }
    }
  }
}

void Trail::publishTail(const Text& text, const Holdings& pages) {
  const Label tail = text.tail(text.size());
  if (tail.count == 0 || store_->model.tokenGroups() == 0) return;
  Node& node = *store_->tree.insert(*anchor(), tail, text.exactTokens, protects_);
  // A longer node has these tokens already, and this sequence's pages lack the rest of its.
  if (node.label.count == tail.count) offer(node, pages);
  store_->tree.prune(&node);
}

void Trail::refill(const Holdings& pages) {
  for (Node* node = anchor(); node->depth > 0; node = node->parent) offer(*node, pages);
}

void Trail::rewindTo(int length) { anchor_ = {store_->tree, anchor_->ancestorAt(length / kPageTokens)}; }

void Trail::checkpoint(const Text& text, const Holdings& pages, int length, Purpose purpose) {
  const Model& model = store_->model;
  if (!model.needsCheckpoints() || length == 0 || text.spanSplitBy(length) != nullptr) return;
  for (int group = 0; group < model.tokenGroups(); ++group) {
    if (!pages[group].holds(model.groups()[group].firstNeeded(length))) return;
  }
  store_->tree.addCheckpoint(*anchor_->ancestorAt(length / kPageTokens), text.tail(length), text.exactTokens,
                             pages, purpose, protects_ || length <= reusedTokens_);
}

}  // namespace pagewise
