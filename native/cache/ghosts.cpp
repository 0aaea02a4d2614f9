#include "cache/ghosts.h"

namespace pagewise {
namespace {

// Two generations of this size take about 1.6 MB.
constexpr size_t kGhostsPerGeneration = 4096;

}  // namespace

void Ghosts::remember(const Node& node) {
  if (node.label.approximate) return;
  for (Generation* generation : {&newer_, &older_}) {
    auto child = generation->lower_bound({node.pathHash, {}});
    while (child != generation->end() && child->first.first == node.pathHash)
      child = generation->erase(child);
  }
  if (newer_.size() >= kGhostsPerGeneration) older_ = std::exchange(newer_, {});
  newer_[{node.parent->pathHash, node.label}] = {node.lastUse, node.isProtected};
}

Ghosts::Sighting Ghosts::find(uint64_t parentHash, const Label& label) const {
  Sighting best;
  const auto consider = [&](const Generation::value_type& entry) {
    const int common = entry.first.first == parentHash ? entry.first.second.commonWith(label) : 0;
    if (common > best.tokens) best = {common, entry.second};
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
