#include "cache/resume.h"

namespace pagewise {

// A page that has this token and the matched ones after it in that page: the sequence's own, or else the
// checkpoint's, or else the tree's.
PageId ResumeRule::pageWith(int group, int position, const Checkpoint* checkpoint) const {
  const int index = position / kPageTokens;
  if (own_ != nullptr && (*own_)[group].holds(position)) return (*own_)[group].at(index);
  if (checkpoint != nullptr && checkpoint->pages[group].holds(position))
    return checkpoint->pages[group].at(index);
  return match_.pageWith(pools_, group, position);
}

// The latest length at which one group can resume without a checkpoint.
int ResumeRule::latestFor(int group, int begin, int length) const {
  const Group& kind = model_.groups()[group];
  if (kind.storage == Storage::kState) return begin;
  if (kind.storage == Storage::kFull && own_ == nullptr) {
    // A faster form of the loop below, since every `open` scans all of a prompt's pages here.
    for (int index = begin / kPageTokens; index < pagesFor(length); ++index) {
      const Node* node = match_.nodeAt(index);
      if (node == nullptr || node->pages[group] == kNoPage) return std::max(begin, index * kPageTokens);
    }
    return std::max(begin, length);
  }
  for (int index = pagesFor(length) - 1; length > begin; --index) {
    const int first = std::max(begin, kind.firstNeeded(length));
    if (index < first / kPageTokens) return length;
    if (pageWith(group, std::max(first, index * kPageTokens), nullptr) == kNoPage)
      length = index * kPageTokens;
  }
  return begin;
}

int ResumeRule::latestRunEnd(int begin, int limit) const {
  int length = limit;
  // State and narrow windows come last among the groups. They are asked first, since they are quick to check
  // and most often lower the length.
  const int groups = pools_.size();
  for (int group = groups - 1, agreed = 0; agreed < groups; group = (group + groups - 1) % groups) {
    const int accepted = latestFor(group, begin, length);
    agreed = accepted == length ? agreed + 1 : 1;
    length = accepted;
  }
  return length;
}

ResumeRule::Point ResumeRule::latest(int limit) const {
  Point point{limit};
  do {
    point.length = latestRunEnd(0, text_.snapBack(point.length));
  } while (text_.spanSplitBy(point.length) != nullptr);
  if (!model_.needsCheckpoints()) return point;

  // A checkpoint has all that resuming needs except the whole pages of full layers, so look no further than
  // the tree still has those.
  const int wholePages = limit / kPageTokens;
  const bool isUnknown = model_.hasFull() && point.length < wholePages * kPageTokens;
  const int lastDepth = isUnknown ? latestFor(0, 0, wholePages * kPageTokens) / kPageTokens : wholePages;
  const auto accept = [&](Checkpoint& checkpoint) {
    if (checkpoint.position() < point.length || text_.spanSplitBy(checkpoint.position()) != nullptr)
      return false;
    if (checkpoint.tail.approximate && checkpoint.position() <= text_.exactTokens) return false;
    point = {checkpoint.position(), &checkpoint};
    return true;
  };
  for (int depth = std::min(lastDepth, static_cast<int>(match_.path.size()) - 1);
       depth >= point.length / kPageTokens; --depth) {
    Node& node = *match_.path[depth];
    if (node.checkpoints.empty()) continue;
    // A page key is approximate if any of its tokens is. So in a page where shifted tokens begin, checkpoints
    // among the exact ones need a second search, with a key of those alone.
    const int end = std::min(limit, node.end() + kPageTokens - 1);
    const int exactEnd = std::clamp(text_.exactTokens, node.end(), end);
    if (node.anyCheckpointAlong(text_.pageKey(node.end(), end), accept)) break;
    if (exactEnd < end && node.anyCheckpointAlong(text_.pageKey(node.end(), exactEnd), accept)) break;
  }
  return point;
}

int ResumeRule::obstacleAt(int length) const {
  const int wholePages = length / kPageTokens * kPageTokens;
  if (model_.hasFull() && latestFor(0, 0, wholePages) < wholePages) return 0;
  int group = pools_.size() - 1;
  while (group > 0 && latestFor(group, 0, length) == length) --group;
  return group;
}

PageTables ResumeRule::take(const Point& point) const { return take(0, point); }

PageTables ResumeRule::take(int begin, const Point& point) const {
  PageTables tables = emptyPageTables(pools_);
  if (point.length == begin) return tables;
  for (int group = 0; group < model_.tokenGroups(); ++group) {
    const int first = std::max(begin, model_.groups()[group].firstNeeded(point.length));
    tables[group].reserve(pagesFor(point.length));
    for (int index = first / kPageTokens; index < pagesFor(point.length); ++index) {
      tables[group].set(index, pageWith(group, std::max(first, index * kPageTokens), point.checkpoint));
    }
  }
  if (model_.hasState()) tables.back().set(0, point.checkpoint->pages.back().at(0));
  return tables;
}

}  // namespace pagewise
