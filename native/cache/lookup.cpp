#include "cache/lookup.h"

namespace pagewise {

Lookup::Lookup(CacheCore& core, const TokenView& prompt, Match exact, int limit)
    : core_(core),
      text_(prompt),
      match_(std::move(exact)),
      limit_(limit),
      point_(ResumeRule(core.model, core.pools, match_, text_).latest(std::min(match_.tokens, limit))),
      evictedTokens_(
          core.tree.evictedBranches().commonWith(lastMatchedPage(), text_.pageFrom(lastMatchedPage().end()))),
      reuse_{.matched = match_.tokens, .reused = point_.length} {
  explain();
}

void Lookup::explain() {
  const int wanted = std::min(match_.tokens, limit_);
  if (length() < text_.snapBack(wanted)) {
    const int obstacle =
        ResumeRule(core_.model, core_.pools, match_, text_).obstacleAt(text_.snapBack(wanted));
    const Group& group = core_.model.groups()[obstacle];
    reuse_.layer = group.layers.front();
    reuse_.reason = group.storage == Storage::kState    ? Reason::kNoCheckpoint
                    : group.storage == Storage::kWindow ? Reason::kWindowEvicted
                                                        : Reason::kEvicted;
  } else if (length() < wanted) {
    reuse_.reason = Reason::kMedia;
  } else if (match_.path.back()->end() + evictedTokens_ > match_.tokens) {
    reuse_.reason = Reason::kEvicted;
  } else if (match_.tokens > 0) {
    reuse_.reason = (match_.treeGoesOn || goesOnShifted()) && match_.tokens < text_.size() ? Reason::kDiverged
                                                                                           : Reason::kHit;
  }
}

// Whether the cache has more of the prompt than matched, but only as shifted tokens.
bool Lookup::goesOnShifted() const {
  const Node& node = *match_.path.back();
  PageKey pageKey = text_.pageFrom(node.end());
  pageKey.approximate = true;
  const Node* child = PrefixTree::closestChild(node, pageKey);
  return exactTokens() == kAllExact && child != nullptr &&
         node.end() + child->pageKey.commonWith(pageKey) > match_.tokens;
}

void Lookup::allowShifted() {
  const std::vector<Node*> exactPath = match_.path;
  for (auto node = exactPath.begin(); node != exactPath.end(); ++node) {
    if ((*node)->children.empty() || !(*(*node)->children.rbegin())->pageKey.approximate) continue;
    TokenView text = text_;
    text.exactTokens = (*node)->end();
    if (PrefixTree::closestChild(**node, text.pageFrom((*node)->end())) == nullptr) continue;
    Match match = PrefixTree::match({exactPath.begin(), node + 1}, text);
    text.exactTokens = match.exactTokens();
    const ResumeRule::Point point =
        ResumeRule(core_.model, core_.pools, match, text).latest(std::min(match.tokens, limit_));
    if (point.length <= std::max(length(), text.exactTokens)) continue;
    text_ = text;
    text_.exactTokens = point.exactTokens(text.exactTokens);
    match_ = std::move(match);
    point_ = point;
  }
  if (exactTokens() == kAllExact) return;
  // With shifting, `matched` and `reused` count only exact tokens, while the reason says why the shifted ones
  // end.
  const int matched = reuse_.reused == exactTokens() ? reuse_.matched : exactTokens();
  reuse_ = {matched, exactTokens()};
  evictedTokens_ = 0;
  explain();
  if (reuse_.reason == Reason::kHit && matched > exactTokens()) reuse_.matched = exactTokens();
  reuse_.shifted = length() - exactTokens();
}

}  // namespace pagewise
