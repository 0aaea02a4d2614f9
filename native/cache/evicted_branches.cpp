#include "cache/evicted_branches.h"

#include "error.h"

namespace pagewise {
namespace {

// Two generations of this size take about 1.6 MB.
constexpr size_t kBranchesPerGeneration = 4096;

}  // namespace

void EvictedBranches::remember(const Node& node) {
  if (node.pageKey.approximate) return;
  for (Generation* generation : {&newer_, &older_}) {
    auto child = generation->lower_bound({node.pathHash, {}});
    while (child != generation->end() && child->first == node.pathHash) child = generation->erase(child);
  }
  if (newer_.size() >= kBranchesPerGeneration) older_ = std::exchange(newer_, {});
  // If this cannot allocate, the only harm is that a later miss is not reported as evicted.
  ignoringFailure([&] { newer_.emplace(node.parent->pathHash, node.pageKey); });
}

int EvictedBranches::commonWith(const Node& parent, const PageKey& pageKey) const {
  int most = 0;
  const auto consider = [&](const Generation::value_type& entry) {
    if (entry.first == parent.pathHash) most = std::max(most, entry.second.commonWith(pageKey));
  };
  for (const Generation* generation : {&newer_, &older_}) {
    const auto after = generation->lower_bound({parent.pathHash, pageKey});
    if (after != generation->end()) consider(*after);
    if (after != generation->begin()) consider(*std::prev(after));
  }
  return most;
}

void EvictedBranches::clear() {
  newer_.clear();
  older_.clear();
}

}  // namespace pagewise
