#include "cache/lookup.h"

namespace pagewise {

Lookup::Lookup(Store& store, const Text& prompt, Match exact, int limit)
    : store_(store),
      text_(prompt),
      match_(std::move(exact)),
      limit_(limit),
      point_(Resumer(store.model, store.pools, match_, text_).latest(std::min(match_.tokens, limit))),
      sighting_(
          store.tree.ghosts().find(match_.path.back()->pathHash, text_.pageFrom(match_.path.back()->end()))),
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
    reuse_.reason = (match_.treeGoesOn || goesOnShifted()) && match_.tokens < text_.size() ? Reason::kDiverged
                                                                                           : Reason::kHit;
  }
}

// The cache has more of the prompt, but not exactly.
bool Lookup::goesOnShifted() const {
  const Node& node = *match_.path.back();
  Label label = text_.pageFrom(node.end());
  label.approximate = true;
  const Node* child = PrefixTree::closestChild(node, label);
  return exactTokens() == kAllExact && child != nullptr &&
         node.end() + child->label.commonWith(label) > match_.tokens;
}

void Lookup::allowShifted() {
  const std::vector<Node*> exactPath = match_.path;
  for (auto node = exactPath.begin(); node != exactPath.end(); ++node) {
    if ((*node)->children.empty() || !(*(*node)->children.rbegin())->label.approximate) continue;
    Text text = text_;
    text.exactTokens = (*node)->end();
    if (PrefixTree::closestChild(**node, text.pageFrom((*node)->end())) == nullptr) continue;
    Match match = PrefixTree::match({exactPath.begin(), node + 1}, text);
    text.exactTokens = match.exactTokens();
    const Resumer::Point point =
        Resumer(store_.model, store_.pools, match, text).latest(std::min(match.tokens, limit_));
    if (point.length <= std::max(length(), text.exactTokens)) continue;
    text_ = text;
    text_.exactTokens = point.exactTokens(text.exactTokens);
    match_ = std::move(match);
    point_ = point;
  }
  if (exactTokens() == kAllExact) return;
  // The counts are those of the exact part, and the reason says why the shifted part ends.
  const int matched = reuse_.reused == exactTokens() ? reuse_.matched : exactTokens();
  reuse_ = {matched, exactTokens()};
  sighting_ = {};
  explain();
  if (reuse_.reason == Reason::kHit && matched > exactTokens()) reuse_.matched = exactTokens();
  reuse_.shifted = length() - exactTokens();
}

// Whether the prompt has at least half of a branch that was evicted.
bool Lookup::cameBack() const {
  const Ghosts::Ghost& ghost = sighting_.ghost;
  if (sighting_.tokens < kPageTokens || !ghost.halfwayHash) return sighting_.tokens == kPageTokens;
  const int halfway = ghost.depth / 2 * kPageTokens;
  uint64_t hash = match_.path.back()->pathHash;
  for (int at = match_.path.back()->end(); at < halfway && halfway <= text_.size(); at += kPageTokens) {
    hash = text_.label(at, at + kPageTokens).hash(hash);
  }
  return hash == *ghost.halfwayHash;
}

// After a changed header nothing matches, but the pages of the rest are still there to be found.
bool Lookup::editsProtectedText() const {
  constexpr int kSamples = 4;
  const int spacing = (text_.size() - match_.tokens) / (kSamples + 1);
  if (spacing < 2 * kPageTokens) return false;
  int found = 0;
  for (int sample = 1; sample <= kSamples; ++sample) {
    const int first = match_.tokens + sample * spacing;
    for (int at = first; at < first + kPageTokens; ++at) {
      const std::vector<Node*> twins =
          store_.tree.findAnywhere(*match_.path.front(), text_.label(at, at + kPageTokens));
      if (std::ranges::none_of(twins, &Node::isProtected)) continue;
      ++found;
      break;
    }
  }
  return 2 * found > kSamples;
}

bool Lookup::recordUse(std::span<const int> marks) {
  const uint64_t now = store_.tree.now();
  int newlyReused = 0;
  const auto use = [&](Node& node) {
    if (!std::exchange(node.wasReused, true)) newlyReused += node.label.count;
    store_.tree.touch(node, true);
  };
  for (Node* node : match_.path) use(*node);
  // A token or two in common with some page is chance.
  if (match_.tail != nullptr && match_.tokens >= std::min(match_.tail->end(), text_.size()))
    use(*match_.tail);

  if (point_.checkpoint != nullptr) point_.checkpoint->want(now, Purpose::kBranch, true);
  for (const int mark : marks) {
    const int position = text_.snapBack(mark);
    if (position > match_.tokens) continue;
    std::map<Label, Checkpoint>& checkpoints = match_.path[position / kPageTokens]->checkpoints;
    const auto found = checkpoints.find(text_.tail(position));
    if (found != checkpoints.end()) found->second.want(now, Purpose::kMarked, true);
  }

  if (cameBack()) return store_.evictor.regret(sighting_.ghost), true;
  // A header in common makes no conversation. Nor does a branch that ends only where eviction has cut it.
  const bool extendsEnd =
      match_.tokens >= kPageTokens && !match_.treeGoesOn && (match_.tail != nullptr || !sighting_.any);
  return extendsEnd || (newlyReused >= kPageTokens && 2 * match_.tokens > text_.size()) ||
         editsProtectedText();
}

}  // namespace pagewise
