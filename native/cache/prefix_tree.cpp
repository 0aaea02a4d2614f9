#include "cache/prefix_tree.h"

#include <algorithm>
#include <bit>

#include "error.h"

namespace pagewise {

int Match::exactTokens() const {
  int exact = tail == nullptr ? kAllExact : tail->exactTokens;
  for (auto node = path.rbegin(); node != path.rend() && (*node)->pageKey.approximate; ++node) {
    exact = std::min(exact, (*node)->exactTokens);
  }
  return exact;
}

// Every change that can affect isIdleLeaf goes through here, so that the policy's queue has exactly the idle
// leaves.
template <class Change>
void PrefixTree::change(Node& node, Change apply) {
  apply();
  if (node.parent == nullptr || node.isIdleLeaf() == node.isQueued()) return;
  node.isQueued() ? policy_.ceasedToBeIdleLeaf(node) : policy_.becameIdleLeaf(node);
}

PrefixTree::Anchor::Anchor(PrefixTree& tree, Node* node) : tree_(&tree), node_(node) {
  tree.change(*node, [&] { ++node->users; });
}

PrefixTree::Anchor::Anchor(const Anchor& other) : tree_(other.tree_), node_(other.node_) {
  if (node_ != nullptr) ++node_->users;
}

PrefixTree::Anchor& PrefixTree::Anchor::operator=(Anchor other) noexcept {
  std::swap(tree_, other.tree_);
  std::swap(node_, other.node_);
  return *this;
}

PrefixTree::Anchor::~Anchor() {
  if (node_ == nullptr) return;
  tree_->change(*node_, [&] { --node_->users; });
  tree_->prune(node_);
}

PrefixTree::Anchor PrefixTree::root(const Scope& scope) {
  if (Node* found = findRoot(scope)) return {*this, found};
  std::unique_ptr<Node> root = makeNode(nullptr, {});
  root->pathHash = std::hash<Scope>()(scope);
  root->scope = &roots_.emplace(scope, root.get()).first->first;
  return {*this, root.release()};
}

Node* PrefixTree::findRoot(const Scope& scope) const {
  const auto found = roots_.find(scope);
  return found == roots_.end() ? nullptr : found->second;
}

Node* PrefixTree::closestChild(const Node& parent, const PageKey& pageKey) {
  if (parent.recent != nullptr && parent.recent->pageKey == pageKey) return parent.recent;
  const auto after = parent.children.lower_bound(pageKey);
  Node* later = after == parent.children.end() ? nullptr : *after;
  Node* earlier = after == parent.children.begin() ? nullptr : *std::prev(after);
  const auto common = [&](const Node* node) {
    return node == nullptr ? 0 : node->pageKey.commonWith(pageKey);
  };
  Node* closest = common(later) >= common(earlier) ? later : earlier;
  return common(closest) > 0 ? closest : nullptr;
}

void PrefixTree::tryFirst(Node& node) {
  for (Node* child = &node; child->parent != nullptr; child = child->parent) child->parent->recent = child;
}

Match PrefixTree::match(std::vector<Node*> path, const TokenView& text) {
  Match match{std::move(path)};
  match.path.reserve(text.size() / kPageTokens + 1);
  for (;;) {
    Node& node = *match.path.back();
    if (node.recent != nullptr && text.matchesQuickly(node.recent->pageKey, node.end())) {
      match.path.push_back(node.recent);
      continue;
    }
    const PageKey pageKey = text.pageFrom(node.end());
    Node* child = closestChild(node, pageKey);
    if (child != nullptr && pageKey.isFull() && child->pageKey == pageKey) {
      match.path.push_back(child);
      continue;
    }
    int common = child == nullptr ? 0 : child->pageKey.commonWith(pageKey);
    match.tail = child;
    match.treeGoesOn = child != nullptr
                           ? child->pageKey.count > common
                           : !node.children.empty() && !(*node.children.begin())->pageKey.approximate;
    // A checkpoint has its own last page, and may outlive the node that had the same tokens.
    const auto consider = [&](const PageKey& tail) {
      const int shared = tail.commonWith(pageKey);
      if (shared > common) common = shared, match.tail = nullptr, match.treeGoesOn = false;
      if (shared == common && tail.count > common && !tail.approximate) match.treeGoesOn = true;
    };
    const auto after = node.checkpoints.lower_bound(pageKey);
    if (after != node.checkpoints.begin()) consider(std::prev(after)->first);
    if (after != node.checkpoints.end()) consider(after->first);
    match.tokens = node.end() + common;
    return match;
  }
}

std::vector<Node*> PrefixTree::findAnywhere(const Node& root, const PageKey& pageKey) const {
  constexpr int kMostDuplicates = 8;
  std::vector<Node*> duplicates;
  const auto found = byContent_.find(pageKey.hash(root.pathHash));
  Node* node = found == byContent_.end() ? nullptr : found->second;
  for (int seen = 0; node != nullptr && seen < kMostDuplicates; node = node->olderDuplicate, ++seen) {
    if (node->root == &root && node->pageKey.keys == pageKey.keys) duplicates.push_back(node);
  }
  return duplicates;
}

std::unique_ptr<Node> PrefixTree::makeNode(Node* parent, const PageKey& pageKey) {
  auto node = std::make_unique<Node>();
  node->pageKey = pageKey;
  node->parent = parent;
  node->depth = parent == nullptr ? 0 : parent->depth + 1;
  node->pages.fill(kNoPage);
  policy_.created(*node);
  node->root = parent == nullptr ? node.get() : parent->root;
  return node;
}

Node* PrefixTree::addChild(Node& parent, const PageKey& pageKey) {
  std::unique_ptr<Node> node = makeNode(&parent, pageKey);
  change(parent, [&] { parent.children.insert(node.get()); });
  policy_.becameIdleLeaf(*node);
  return node.release();
}

void PrefixTree::addToIndex(Node& node) {
  node.pathHash = node.pageKey.hash(node.parent->pathHash + (node.pageKey.approximate ? 1 : 0));
  if (!node.pageKey.isFull()) return;
  node.olderDuplicate = std::exchange(byContent_[node.pageKey.hash(node.root->pathHash)], &node);
  if (node.olderDuplicate != nullptr) node.olderDuplicate->newerDuplicate = &node;
}

void PrefixTree::removeFromIndex(Node& node) {
  if (!node.pageKey.isFull()) return;
  if (node.olderDuplicate != nullptr) node.olderDuplicate->newerDuplicate = node.newerDuplicate;
  if (node.newerDuplicate != nullptr) {
    node.newerDuplicate->olderDuplicate = node.olderDuplicate;
  } else if (node.olderDuplicate != nullptr) {
    byContent_[node.pageKey.hash(node.root->pathHash)] = node.olderDuplicate;
  } else {
    byContent_.erase(node.pageKey.hash(node.root->pathHash));
  }
}

Node* PrefixTree::insert(Node& parent, const PageKey& pageKey, int exactTokens) {
  Node* node = closestChild(parent, pageKey);
  if (node == nullptr || !node->pageKey.startsWith(pageKey)) {
    // Allocates the entry that `addToIndex` fills now, while a failure would still leave the tree unchanged.
    const uint64_t content = pageKey.hash(parent.root->pathHash);
    const bool isFirst = pageKey.isFull() && byContent_.try_emplace(content).second;
    if (node != nullptr && pageKey.startsWith(node->pageKey)) {
      // No sibling starts with the shorter page key, so the longer one sorts in the same place.
      node->pageKey = pageKey;
      policy_.created(*node);
      for (int group = 0; group < model_.tokenGroups(); ++group) setPage(*node, group, kNoPage);
    } else if (const auto failure = failureOf([&] { node = addChild(parent, pageKey); })) {
      if (isFirst) byContent_.erase(content);
      std::rethrow_exception(failure);
    }
    addToIndex(*node);
  }
  if (pageKey.approximate) node->exactTokens = std::min(node->exactTokens, exactTokens);
  parent.recent = node;
  return node;
}

void PrefixTree::setPage(Node& node, int group, PageId page) {
  const PageId old = std::exchange(node.pages[group], page);
  if (old != kNoPage) pools_[group].setNode(old, nullptr);
  if (page != kNoPage) pools_[group].setNode(page, &node);
}

void PrefixTree::dropPage(Node& node, int group) {
  setPage(node, group, kNoPage);
  prune(&node);
}

void PrefixTree::removeLeaf(Node& node) {
  Node* parent = node.parent;
  evictedBranches_.remember(node);
  erase(node);
  prune(parent);
}

void PrefixTree::prune(Node* node) {
  const auto missing = [](PageId page) { return page == kNoPage; };
  while (node != nullptr && node->isIdleLeaf() && std::ranges::all_of(node->pages, missing)) {
    Node* parent = node->parent;
    if (parent != nullptr) evictedBranches_.remember(*node);
    erase(*node);
    node = parent;
  }
}

void PrefixTree::erase(Node& node) {
  for (int group = 0; group < model_.tokenGroups(); ++group) setPage(node, group, kNoPage);
  if (Node* parent = node.parent) {
    policy_.ceasedToBeIdleLeaf(node);
    removeFromIndex(node);
    change(*parent, [&] {
      parent->children.erase(&node);
      if (parent->recent == &node)
        parent->recent = parent->children.empty() ? nullptr : *parent->children.begin();
    });
  } else {
    roots_.erase(roots_.find(*node.scope));
  }
  delete &node;
}

Checkpoint& PrefixTree::addCheckpoint(Node& node, const PageKey& tail, int exactTokens,
                                      const PageTables& pages) {
  const int length = node.end() + tail.count;
  PageTables kept;
  kept.reserve(pages.size());
  for (int group = 0; group < model_.tokenGroups(); ++group) {
    const Group& kind = model_.groups()[group];
    const int first = (kind.storage == Storage::kFull ? length : kind.firstNeeded(length)) / kPageTokens;
    PageTable& table = kept.emplace_back(pools_[group], Hold::kKept, first);
    for (int index = first; index < pagesFor(length); ++index) table.set(index, pages[group].at(index));
  }
  if (model_.hasState())
    kept.emplace_back(pools_[model_.stateGroup()], Hold::kKept).set(0, pages.back().at(0));

  checkpoints_.reserve(std::bit_ceil(checkpoints_.size() + 1));
  const auto [entry, added] = node.checkpoints.try_emplace(tail, node, tail, std::move(kept), exactTokens);
  Checkpoint& checkpoint = entry->second;
  if (!added) return checkpoint;
  checkpoint.listedAt = checkpoints_.size();
  checkpoints_.push_back(&checkpoint);
  policy_.created(checkpoint);
  return checkpoint;
}

void PrefixTree::eraseCheckpoint(Checkpoint& checkpoint) {
  checkpoints_[checkpoint.listedAt] = checkpoints_.back();
  checkpoints_.back()->listedAt = checkpoint.listedAt;
  checkpoints_.pop_back();
  policy_.dropped(checkpoint);
  Node& node = *checkpoint.node;
  change(node, [&] { node.checkpoints.erase(PageKey(checkpoint.tail)); });
}

void PrefixTree::dropCheckpoint(Checkpoint& checkpoint) {
  Node* node = checkpoint.node;
  eraseCheckpoint(checkpoint);
  prune(node);
}

void PrefixTree::dropReferencesTo(int group, PageId page) {
  for (size_t i = checkpoints_.size(); i-- > 0 && pools_[group][page].kept > 0;) {
    bool keeps = false;
    checkpoints_[i]->pages[group].forEach([&](PageId id) { keeps |= id == page; });
    if (keeps) dropCheckpoint(*checkpoints_[i]);
  }
  if (Node* node = pools_[group][page].node) node->isIdleLeaf() ? removeLeaf(*node) : dropPage(*node, group);
}

std::vector<Node*> PrefixTree::nodes() const {
  std::vector<Node*> nodes;
  for (const auto& [scope, root] : roots_) nodes.push_back(root);
  for (size_t i = 0; i < nodes.size(); ++i)
    nodes.insert(nodes.end(), nodes[i]->children.begin(), nodes[i]->children.end());
  return nodes;
}

void PrefixTree::clearNode(Node& node) {
  for (int group = 0; group < model_.tokenGroups(); ++group) {
    if (node.pages[group] != kNoPage && pools_[group][node.pages[group]].live == 0)
      setPage(node, group, kNoPage);
  }
  if (node.isIdleLeaf()) erase(node);
}

void PrefixTree::clear() {
  while (!checkpoints_.empty()) eraseCheckpoint(*checkpoints_.back());
  const auto firstLeaf = [](Node* node) {
    while (!node->children.empty()) node = *node->children.begin();
    return node;
  };
  // Children come before their parents.
  const auto after = [&](Node* node) -> Node* {
    if (node->parent == nullptr) return nullptr;
    const auto sibling = node->parent->children.upper_bound(node);
    return sibling == node->parent->children.end() ? node->parent : firstLeaf(*sibling);
  };
  for (auto root = roots_.begin(); root != roots_.end();) {
    for (Node* node = firstLeaf(root++->second); node != nullptr;)
      clearNode(*std::exchange(node, after(node)));
  }
  evictedBranches_.clear();
}

}  // namespace pagewise
