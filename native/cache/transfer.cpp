#include "cache/transfer.h"

#include <cstring>

#include "attention/index_keys.h"
#include "cache/packed_pages.h"
#include "cache/page_view.h"
#include "cache/tree_cursor.h"

namespace pagewise {
namespace {

void require(bool holds) {
  if (!holds) fail(ErrorCode::kRange, "a transfer was given a range or a size that does not fit its layers");
}

void checkBuffers(const Transfer::Buffers& buffers, size_t unitBytes, size_t units) {
  size_t bytes = 0;
  for (const std::span<const std::byte> buffer : buffers) {
    require(buffer.size() % unitBytes == 0);
    bytes += buffer.size();
  }
  require(bytes == units * unitBytes);
}

}  // namespace

size_t Transfer::unitBytes(const Model& model, int group) {
  return group < model.tokenGroups() ? packedTokenBytes(model, group) : 1;
}

int Transfer::firstNeeded(const Model& model, int group, int length) {
  require(group >= 0 && group < model.tokenGroups() && length >= 0);
  return model.groups()[group].firstNeeded(length);
}

int Transfer::resumeLimit(Prompt prompt, int available) {
  for (Media& span : prompt.media) {
    require(span.begin >= 0 && span.begin < std::ssize(prompt.tokens));
    span.firstToken = prompt.tokens[span.begin];
  }
  std::ranges::sort(prompt.media, {}, &Span::begin);
  const TokenView text{prompt.tokens, prompt.media};
  return text.snapBack(std::max(0, std::min(available, text.size() - 1)));
}

Transfer::Transfer(std::shared_ptr<Cache> cache, Scope scope, std::vector<Key> keys)
    : cache_(std::move(cache)), scope_(std::move(scope)), keys_(std::move(keys)) {
  require(keys_.size() <= kMaxTokens);
}

void Transfer::awaitSave(int position, bool isHeld) {
  check(0, {0, position});
  Checkpoint* checkpoint = save_ ? nullptr : checkpointAt(position);
  if (checkpoint == nullptr) return;
  save_ = cache_->core().policy.saveQueued(*checkpoint, isHeld);
  savedPosition_ = position;
}

void Transfer::close() {
  if (const std::optional<Save> save = std::exchange(save_, {}); save && !cache_->isClosed()) {
    ignoringFailure([&] {
      if (Checkpoint* checkpoint = checkpointAt(savedPosition_))
        cache_->core().policy.saveEnded(*checkpoint, *save);
    });
  }
  if (anchor_ && !cache_->isClosed()) cache_->core().transferAnchors.erase(*anchor_);
  anchor_.reset();
}

void Transfer::check(int group, Span tokens) const {
  require(group >= 0 && group < cache_->core().pools.size());
  require(tokens.begin >= 0 && tokens.begin < tokens.end && tokens.end <= std::ssize(keys_));
}

PageKey Transfer::pageKeyOf(int page, int length) const {
  PageKey pageKey{{}, static_cast<uint8_t>(std::min(kPageTokens, length - page * kPageTokens))};
  std::copy_n(keys_.begin() + ptrdiff_t{page} * kPageTokens, pageKey.count, pageKey.keys.begin());
  return pageKey;
}

// Finds the first `length` tokens in the tree. Unlike in a prompt's match, `tail` is set only if it has all
// the tokens of the last, partial page. The path is empty if nothing of the scope is cached.
Match Transfer::follow(int length) const {
  Match match;
  Node* node = cache_->core().tree.findRoot(scope_);
  while (node != nullptr) {
    match.path.push_back(node);
    const Node* recent = node->recent;
    if (recent != nullptr && recent->pageKey.isFull() && !recent->pageKey.approximate &&
        recent->end() <= length &&
        std::ranges::equal(recent->pageKey.keys, std::span(keys_).subspan(node->end(), kPageTokens))) {
      node = node->recent;
      continue;
    }
    const PageKey pageKey = pageKeyOf(node->depth, length);
    node = PrefixTree::closestChild(*node, pageKey);
    if (node != nullptr && !node->pageKey.startsWith(pageKey)) node = nullptr;
    if (!pageKey.isFull()) match.tail = std::exchange(node, nullptr);
  }
  return match;
}

bool Transfer::holds(const Match& match, int group, Span tokens) const {
  for (int position = tokens.begin; position < tokens.end;
       position = (position / kPageTokens + 1) * kPageTokens) {
    if (match.pageWith(cache_->core().pools, group, position) == kNoPage) return false;
  }
  return true;
}

bool Transfer::holds(int group, Span tokens) const {
  check(group, tokens);
  return group < cache_->core().model.tokenGroups() && holds(follow(tokens.end), group, tokens);
}

std::vector<const Checkpoint*> Transfer::checkpoints() const {
  std::vector<const Checkpoint*> found;
  const auto length = static_cast<int>(keys_.size());
  for (Node* node : follow(length).path) {
    node->anyCheckpointAlong(pageKeyOf(node->depth, length), [&](const Checkpoint& checkpoint) {
      found.push_back(&checkpoint);
      return false;
    });
  }
  return found;
}

Checkpoint* Transfer::checkpointAt(int position) const {
  const Match match = follow(position);
  if (std::ssize(match.path) <= position / kPageTokens) return nullptr;
  const auto found = match.path.back()->checkpoints.find(pageKeyOf(position / kPageTokens, position));
  return found == match.path.back()->checkpoints.end() ? nullptr : &found->second;
}

bool Transfer::exportTokens(int group, int begin, std::span<std::byte> out) const {
  const CacheCore& core = cache_->core();
  require(group >= 0 && group < core.model.tokenGroups() && begin >= 0 && begin <= kMaxTokens);
  const Span tokens{
      begin, begin + static_cast<int>(std::min(out.size() / unitBytes(core.model, group), keys_.size()))};
  check(group, tokens);
  const Match match = follow(tokens.end);
  // A checkpoint has its own last page, and may outlive the node that had the same tokens.
  const Checkpoint* checkpoint = checkpointAt(tokens.end);
  std::vector<PageId> table(pagesFor(tokens.end));
  for (int index = begin / kPageTokens; index < std::ssize(table); ++index) {
    const int position = std::max(begin, index * kPageTokens);
    const bool isKept = checkpoint != nullptr && checkpoint->pages[group].holds(position);
    table[index] =
        isKept ? checkpoint->pages[group].at(index) : match.pageWith(cache_->core().pools, group, position);
    if (table[index] == kNoPage) return false;
  }
  packTokens(core, group, table.data(), tokens, out.data());
  return true;
}

bool Transfer::exportCheckpoint(int position, int group, size_t firstUnit, std::span<std::byte> out) const {
  check(group, {0, position});
  const CacheCore& core = cache_->core();
  const Group& kind = core.model.groups()[group];
  const Checkpoint* checkpoint = checkpointAt(position);
  if (checkpoint == nullptr) return false;
  const PageTable& pages = checkpoint->pages[group];
  if (kind.storage == Storage::kState) return packState(core, pages.at(0), firstUnit, out), true;

  const size_t begin = kind.firstNeeded(position) + std::min<size_t>(firstUnit, kMaxTokens);
  const size_t end = begin + out.size() / unitBytes(core.model, group);
  require(kind.storage == Storage::kWindow && std::cmp_less_equal(end, position));
  std::vector<PageId> table(pagesFor(position));
  for (int index = pages.first(); index < pages.end(); ++index) table[index] = pages.at(index);
  packTokens(core, group, table.data(), {static_cast<int>(begin), static_cast<int>(end)}, out.data());
  return true;
}

std::optional<size_t> Transfer::bytesBefore(const Match& match, int page) const {
  const CacheCore& core = cache_->core();
  if (!core.model.hasFull()) return 0;
  size_t bytes = 0;
  for (int index = 0; index < page; ++index) {
    const PageId id = match.pageWith(cache_->core().pools, 0, index * kPageTokens);
    if (id == kNoPage) return std::nullopt;
    bytes += core.pools[0][id].live > 0 ? 0 : core.pools[0].pageBytes();
  }
  return bytes;
}

// Makes whatever nodes the path's whole pages lack.
void Transfer::anchorAt(int length) {
  PrefixTree& tree = cache_->core().tree;
  PrefixTree::Anchor last = tree.root(scope_);
  last = {tree, follow(length).path.back()};
  while (last->end() + kPageTokens <= length)
    last = {tree, tree.insert(*last.get(), pageKeyOf(last->depth, length), kAllExact)};
  std::list<PrefixTree::Anchor>& anchors = cache_->core().transferAnchors;
  if (!anchor_) anchor_ = anchors.insert(anchors.end(), last);
  if ((**anchor_)->depth <= last->depth) **anchor_ = last;
}

bool Transfer::importTokens(Span tokens, const std::vector<Buffers>& buffers) {
  CacheCore& core = cache_->core();
  const int groups = core.model.tokenGroups();
  check(0, tokens);
  require(tokens.begin % kPageTokens == 0 && std::ssize(buffers) == groups);
  const int firstPage = tokens.begin / kPageTokens;
  const int endPage = pagesFor(tokens.end);
  size_t bytes = 0;
  for (int group = 0; group < groups; ++group) {
    if (buffers[group].empty()) continue;
    checkBuffers(buffers[group], unitBytes(core.model, group), tokens.end - tokens.begin);
    bytes += (endPage - firstPage) * core.pools[group].pageBytes();
  }
  const std::optional<size_t> before = bytesBefore(follow(tokens.end), firstPage);
  if (!before || !core.evictor.canMakeRoom(*before + bytes)) return false;
  anchorAt(tokens.end);
  core.evictor.makeRoom(bytes);

  Match match = follow(tokens.end);
  if (!bytesBefore(match, firstPage)) return false;
  const PageKey tail = pageKeyOf(tokens.end / kPageTokens, tokens.end);
  if (tail.count > 0) match.tail = core.tree.insert(*match.path.back(), tail, kAllExact);
  if (match.tail != nullptr && anchor_) **anchor_ = {core.tree, match.tail};
  for (int group = 0; group < groups; ++group) {
    if (buffers[group].empty()) continue;
    // The tree gets the pages only once they are filled, in case that fails.
    std::vector<PageId> table(endPage, kNoPage);
    PageTable held(core.pools[group], Hold::kLive, firstPage);
    for (int index = firstPage; index < endPage; ++index) {
      const Node& node = *match.nodeAt(index);
      if (node.pages[group] != kNoPage || node.end() > tokens.end) continue;
      table[index] = core.pools.allocate(group);
      held.set(index, table[index]);
      core.pools[group].setSlots(table[index], 0, node.pageKey.count);
    }
    unpackTokens(core, group, table.data(), tokens, buffers[group]);
    if (core.model.groups()[group].storage == Storage::kFull) deriveKeys(match, table, tokens);
    for (int index = firstPage; index < endPage; ++index) {
      if (table[index] != kNoPage) core.tree.setPage(*match.nodeAt(index), group, table[index]);
    }
  }
  return true;
}

// `made` has the pages that were just filled. The others may be shared, and must not be written.
void Transfer::deriveKeys(const Match& match, const std::vector<PageId>& made, Span tokens) const {
  const CacheCore& core = cache_->core();
  std::vector<PageId> table = made;
  for (int index = 0; index < std::ssize(made); ++index) {
    if (made[index] == kNoPage) table[index] = match.nodeAt(index)->pages[0];
  }
  for (int index = tokens.begin / kPageTokens; index < std::ssize(made); ++index) {
    if (made[index] == kNoPage) continue;
    const Run run{table.data(), index * kPageTokens, std::min(kPageTokens, tokens.end - index * kPageTokens)};
    for (const int layer : core.model.groups()[0].layers) {
      deriveBlockKeys(core.model.attention(layer), core.pools[0].layerPages(core.model.layers()[layer]), run,
                      core.workers);
    }
  }
}

bool Transfer::importCheckpoint(int position, const std::vector<Buffers>& buffers, bool mayEvict) {
  CacheCore& core = cache_->core();
  const Model& model = core.model;
  check(0, {0, position});
  require(model.needsCheckpoints() && std::ssize(buffers) == core.pools.size());
  if (checkpointAt(position) != nullptr) return true;
  const auto tokensOf = [&](int group) -> Span {
    const Group& kind = model.groups()[group];
    return {
        kind.storage == Storage::kFull ? position / kPageTokens * kPageTokens : kind.firstNeeded(position),
        position};
  };

  const Match match = follow(position);
  PageTables pages = emptyPageTables(core.pools);
  size_t bytes = 0;
  for (int group = 0; group < model.tokenGroups(); ++group) {
    const Span tokens = tokensOf(group);
    if (holds(match, group, tokens)) {
      for (int index = tokens.begin / kPageTokens; index < pagesFor(position); ++index)
        pages[group].set(index, match.nodeAt(index)->pages[group]);
      continue;
    }
    if (buffers[group].empty() || model.groups()[group].storage == Storage::kFull) return false;
    checkBuffers(buffers[group], unitBytes(model, group), position - tokens.begin);
    bytes += (pagesFor(position) - tokens.begin / kPageTokens) * core.pools[group].pageBytes();
  }
  if (model.hasState()) {
    checkBuffers(buffers.back(), 1, model.groups().back().pageBytes);
    bytes += model.groups().back().pageBytes;
  }
  const std::optional<size_t> before = bytesBefore(match, position / kPageTokens);
  const Budget& budget = core.pools.budget();
  if (!before || !core.evictor.canMakeRoom(*before + bytes)) return false;
  if (!mayEvict && bytes > budget.maxBytes - budget.usedBytes) return false;
  anchorAt(position);
  core.evictor.makeRoom(bytes);

  for (int group = 0; group < model.tokenGroups(); ++group) {
    if (model.groups()[group].storage == Storage::kWindow && pages[group].end() == 0)
      fillWindow(pages[group], group, tokensOf(group), buffers[group]);
  }
  if (model.hasState()) {
    pages.back().set(0, core.pools.allocate(model.stateGroup()));
    unpackState(core, pages.back().at(0), buffers.back());
  }
  Node& node = *(**anchor_)->ancestorAt(position / kPageTokens);
  core.policy.restored(core.tree.addCheckpoint(node, pageKeyOf(node.depth, position), kAllExact, pages),
                       mayEvict);
  TreeCursor(core, {core.tree, &node}).refill(pages);
  return true;
}

void Transfer::fillWindow(PageTable& table, int group, Span tokens, const Buffers& buffers) const {
  CacheCore& core = cache_->core();
  PagePool& pool = core.pools[group];
  for (int index = tokens.begin / kPageTokens; index < pagesFor(tokens.end); ++index) {
    table.set(index, core.pools.allocate(group));
    const int start = index * kPageTokens;
    pool.setSlots(table.at(index), std::max(0, tokens.begin - start),
                  std::min(kPageTokens, tokens.end - start));
  }
  // Kernels give the slots before a window no weight, but may multiply by them, so those must be zeros.
  PageView(pool).saveAs(table.at(table.first()));
  unpackTokens(core, group, table.data(), tokens, buffers);
}

}  // namespace pagewise
