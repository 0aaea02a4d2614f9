#include "cache/lookup.h"

namespace pagewise {
namespace {

Label labelAfter(const Node& node, const Text& text) {
  return text.label(node.end(), std::min(node.end() + kPageTokens, text.size()));
}

}  // namespace

Lookup::Lookup(Store& store, const Text& prompt, Match exact, int limit)
    : store_(store),
      text_(prompt),
      match_(std::move(exact)),
      limit_(limit),
      point_(Resumer(store.model, store.pools, match_, text_).latest(std::min(match_.tokens, limit))),
      sighting_(
          store.tree.ghosts().find(match_.path.back()->pathHash, labelAfter(*match_.path.back(), text_))),
      reuse_{.matched = match_.tokens, .reused = point_.length} {
  explain();
}

void Lookup::explain() {
  const int wanted = std::min(match_.tokens, limit_);
  if (length() < text_.snapBack(wanted)) {
    const int obstacle =
        Resumer(store_.model, store_.pools, match_, text_).obstacleAt(text_.snapBack(wanted));
    const Group& group = store_.model.groups()[obstacle];
    reuse_.layer = group.layers.front();
    reuse_.reason = group.storage == Storage::kState    ? Reason::kNoCheckpoint
                    : group.storage == Storage::kWindow ? Reason::kWindowEvicted
                                                        : Reason::kEvicted;
  } else if (length() < wanted) {
    reuse_.reason = Reason::kMedia;
  } else if (match_.path.back()->end() + sighting_.tokens > match_.tokens) {
    reuse_.reason = Reason::kEvicted;
  } else if (match_.tokens > 0) {
    reuse_.reason = match_.treeGoesOn && match_.tokens < text_.size() ? Reason::kDiverged : Reason::kHit;
  }
}

void Lookup::allowShifted() {
  const std::vector<Node*> exactPath = match_.path;
  for (auto node = exactPath.begin(); node != exactPath.end(); ++node) {
    if ((*node)->children.empty() || !(*(*node)->children.rbegin())->label.approximate) continue;
    Text text = text_;
    text.exactTokens = (*node)->end();
    if (PrefixTree::closestChild(**node, labelAfter(**node, text)) == nullptr) continue;
    Match match = PrefixTree::match({exactPath.begin(), node + 1}, text);
    text.exactTokens = match.exactTokens();
    const Resumer::Point point =
        Resumer(store_.model, store_.pools, match, text).latest(std::min(match.tokens, limit_));
    if (point.length <= std::max(length(), text.exactTokens)) continue;
    text_ = text;
    match_ = std::move(match);
    point_ = point;
  }
  if (exactTokens() == kAllExact) return;
  if (reuse_.reused != exactTokens()) {
    reuse_ = {exactTokens(), exactTokens(), 0, exactTokens() == 0 ? Reason::kCold : Reason::kDiverged};
  }
  reuse_.shifted = length() - exactTokens();
}

bool Lookup::recordUse(const CheckpointPlan& plan) {
  const uint64_t now = store_.tree.now();
  int newlyReused = 0;
  const auto use = [&](Node& node) {
    if (!std::exchange(node.wasReused, true)) newlyReused += node.label.count;
    store_.tree.touch(node, true);
  };
  const auto pass = [&](Checkpoint& checkpoint) {
    checkpoint.passedAt = now;
    checkpoint.isProtected = true;
    if (plan.isMarked(checkpoint.position()))
      checkpoint.purpose = Purpose::kMarked, checkpoint.wantedAt = now;
    if (checkpoint.purpose == Purpose::kEnd && checkpoint.position() < text_.size())
      checkpoint.purpose = Purpose::kBranch;
    return false;
  };
  for (Node* node : match_.path) {
    use(*node);
    if (!node->checkpoints.empty()) node->anyCheckpointAlong(labelAfter(*node, text_), pass);
  }
  // A token or two in common with some page is chance.
  if (match_.tail != nullptr && match_.tokens >= std::min(match_.tail->end(), text_.size()))
    use(*match_.tail);
  if (point_.checkpoint != nullptr) {
    point_.checkpoint->wantedAt = now;
    point_.checkpoint->purpose = std::max(point_.checkpoint->purpose, Purpose::kBranch);
  }
  const bool cameBack = sighting_.tokens == kPageTokens;
  if (cameBack) store_.evictor.regret(sighting_.ghost);
  return cameBack || newlyReused >= kPageTokens;
}

}  // namespace pagewise
