#include "cache/ghosts.h"

#include "error.h"

namespace pagewise {
namespace {

// Two generations of this size take about 1.6 MB.
constexpr size_t kGhostsPerGeneration = 4096;

}  // namespace

void Ghosts::remember(const Node& node) {
  if (node.label.approximate) return;
  Ghost ghost{node.lastUse, node.isProtected, node.depth};
  for (Generation* generation : {&newer_, &older_}) {
    auto child = generation->lower_bound({node.pathHash, {}});
    for (; child != generation->end() && child->first.first == node.pathHash;
         child = generation->erase(child)) {
      if (child->second.depth > ghost.depth)
        ghost.depth = child->second.depth, ghost.halfwayHash = child->second.halfwayHash;
    }
  }
  if (node.depth == ghost.depth / 2) ghost.halfwayHash = node.pathHash;
  if (newer_.size() >= kGhostsPerGeneration) older_ = std::exchange(newer_, {});
  // Without memory, a later miss reads as cold.
  ignoringFailure([&] { newer_[{node.parent->pathHash, node.label}] = ghost; });
}

Ghosts::Sighting Ghosts::find(uint64_t parentHash, const Label& label) const {
  Sighting best;
  const auto consider = [&](const Generation::value_type& entry) {
    if (entry.first.first != parentHash) return;
    const int common = entry.first.second.commonWith(label);
    if (common > best.tokens) best = {common, entry.second};
    best.any = true;
  };
  for (const Generation* generation : {&newer_, &older_}) {
    const auto after = generation->lower_bound({parentHash, label});
    if (after != generation->end()) consider(*after);
    if (after != generation->begin()) consider(*std::prev(after));
  }
  return best;
}

void Ghosts::clear() {
  newer_.clear();
  older_.clear();
}

}  // namespace pagewise
