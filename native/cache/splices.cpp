#include "cache/splices.h"

#include "cache/resume.h"

namespace pagewise {
namespace {

// The path to `last`, filled in from the page of `begin` on.
Match matchEndingAt(Node* last, int begin) {
  Match match{std::vector<Node*>(last->depth + 1)};
  for (Node* node = last; node->depth > begin / kPageTokens; node = node->parent)
    match.path[node->depth] = node;
  return match;
}

// The latest end, from `span.end` back, to which the source can supply the span.
int latestEnd(CacheCore& core, const Match& source, const TokenView& prompt, Span span, int distance) {
  const ResumeRule rule(core.model, core.pools, source, prompt);
  int end = span.end;
  do {
    end = rule.latestRunEnd(span.begin + distance, prompt.snapBack(end) + distance) - distance;
  } while (end > span.begin && prompt.spanSplitBy(end) != nullptr);
  return end;
}

int extendBack(const Node* node, const TokenView& prompt, int begin, int limit) {
  for (node = node->parent; node->depth > 0; node = node->parent) {
    for (int slot = kPageTokens - 1; slot >= 0; --slot, --begin) {
      if (begin == limit || prompt.key(begin - 1) != node->pageKey.keys[slot]) return begin;
    }
  }
  return begin;
}

// Moves `last` to the node that has the last matching token.
int extendOn(Node*& last, const TokenView& prompt, int end, int limit) {
  for (int common = kPageTokens; common == kPageTokens; end += common) {
    PageKey pageKey = prompt.pageKey(end, std::min(end + kPageTokens, limit));
    const Node& parent = *last;
    common = 0;
    for (const bool approximate : {false, true}) {
      pageKey.approximate = approximate;
      Node* child = PrefixTree::closestChild(parent, pageKey);
      if (child == nullptr || child->pageKey.commonWith(pageKey) <= common) continue;
      common = child->pageKey.commonWith(pageKey);
      last = child;
    }
  }
  return end;
}

// The longest run that can be spliced in around `first`. The text may be cached several times, and the copies
// differ in where their pages start, how far they go on, and which windows they still have. So this looks up
// the page of prompt tokens at each of the 16 positions from `first`, and extends every find both ways.
// `matchedEnd` gets how far any copy agrees with the prompt.
std::optional<Splice> bestRun(CacheCore& core, const Node& root, const TokenView& prompt, Span range,
                              int first, int minRun, int& matchedEnd) {
  std::optional<Splice> best;
  for (int at = first; at < first + kPageTokens && at + kPageTokens <= range.end; ++at) {
    for (Node* last : core.tree.findAnywhere(root, prompt.pageKey(at, at + kPageTokens))) {
      const int distance = last->begin() - at;
      Span span{extendBack(last, prompt, at, range.begin), 0};
      span.end = extendOn(last, prompt, at + kPageTokens, range.end);
      if (const Media* media = prompt.spanSplitBy(span.begin)) span.begin = media->end;
      if (span.end - span.begin < minRun) continue;
      matchedEnd = std::max(matchedEnd, span.end);
      span.end = latestEnd(core, matchEndingAt(last, span.begin + distance), prompt, span, distance);
      if (span.end - span.begin < minRun) continue;
      best = {span, span.end + distance, {core.tree, last->ancestorAt(pagesFor(span.end + distance))}};
      minRun = span.end - span.begin + 1;
    }
  }
  return best;
}

}  // namespace

std::vector<Splice> findSplices(CacheCore& core, const Node& root, const TokenView& prompt, Span range,
                                int minRun) {
  std::vector<Splice> splices;
  for (int at = range.begin; at + kPageTokens <= range.end;) {
    int matchedEnd = 0;
    std::optional<Splice> run = bestRun(core, root, prompt, range, at, minRun, matchedEnd);
    if (run) {
      range.begin = run->span.end;
      splices.push_back(std::move(*run));
    }
    // The pages that follow in these runs would only lead to the same copies again.
    at = std::max({at + kPageTokens, matchedEnd - kPageTokens + 1, range.begin});
  }
  return splices;
}

Splicer::Splicer(CacheCore& core, const Splice& splice, const TokenView& prompt, const CheckpointPlan& plan,
                 PageTables& target, int length)
    : core_(core),
      prompt_(prompt),
      target_(target),
      length_(length),
      distance_(splice.sourceEnd - splice.span.end),
      source_(matchEndingAt(splice.source.get(), length + distance_)) {
  int begin = length;
  for (int stop = length; stop < splice.span.end;) {
    stop = std::min(plan.after(prompt, stop), splice.span.end);
    const int end = latestEnd(core, source_, prompt, {begin, stop}, distance_);
    if (end > begin) pieces_.push_back({end, take(std::exchange(begin, end), end)});
  }
  consumes_ = KvShifter::mustConsume(core, begin - length);
}

PageTables Splicer::take(int begin, int end) const {
  return ResumeRule(core_.model, core_.pools, source_, prompt_).takeRun(begin + distance_, end + distance_);
}

int Splicer::advance() {
  Piece& piece = pieces_.front();
  const Move move{length_ + distance_, length_, piece.end - length_, consumes_};
  KvShifter shifter(core_, target_, std::move(piece.source), move);
  pieces_.pop_front();
  if (core_.evictor.canMakeRoom(shifter.bytesNeeded())) {
    shifter.run();
    length_ = move.end();
  } else {
    pieces_.clear();
  }
  return length_;
}

}  // namespace pagewise
