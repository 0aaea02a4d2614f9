#include "cache/eviction/checkpoint_weights.h"

#include <cmath>
#include <set>

namespace pagewise {
namespace {

// Without full layers any unit would do. This one keeps weights within EvictionQueue's classes.
constexpr int kTokensPerUnitCheckpoint = 4096;

}  // namespace

CheckpointWeights::CheckpointWeights(const Model& model) : model_(model) {
  if (model.hasFull()) fullBytesPerToken_ = static_cast<double>(model.groups()[0].pageBytes) / kPageTokens;
  unitBytes_ = model.hasFull() ? fullBytesPerToken_ : checkpointBytes() / kTokensPerUnitCheckpoint;
}

double CheckpointWeights::ownBytes(int previous, int position, int next) const {
  double bytes = 0;
  for (const Group& group : model_.groups()) {
    double pages = 1;
    if (group.storage == Storage::kWindow) {
      const int end = next == 0 ? position : std::min(position, group.firstNeeded(next));
      pages += std::max(0, end - std::max(previous, group.firstNeeded(position))) / double{kPageTokens};
    }
    if (group.storage != Storage::kFull) bytes += pages * static_cast<double>(group.pageBytes);
  }
  return bytes;
}

double CheckpointWeights::last(int begin, int position) const {
  return (position - begin) * unitBytes_ / (ownBytes(begin, position, 0) + pageBytes(position - begin));
}

std::vector<double> CheckpointWeights::alongPath(int begin, std::span<const Candidate> candidates) const {
  struct Link {
    Candidate candidate;
    int previous;
    int next;
    double weight = 0;
  };
  const auto count = static_cast<int>(candidates.size());
  std::vector<Link> links;
  links.reserve(count);
  for (int i = 0; i < count; ++i) links.push_back({candidates[i], i - 1, i + 1});

  std::set<std::pair<double, int>> byWeight;
  const auto weigh = [&](int i) {
    Link& link = links[i];
    const auto [position, chance] = link.candidate;
    const int previous = link.previous < 0 ? begin : links[link.previous].candidate.position;
    byWeight.erase({link.weight, i});
    link.weight = link.next == count ? chance * last(previous, position)
                                     : chance * (position - previous) * unitBytes_ /
                                           ownBytes(previous, position, links[link.next].candidate.position);
    byWeight.emplace(link.weight, i);
  };
  for (int i = 0; i < count; ++i) weigh(i);

  std::vector<double> weights(count);
  for (double least = 0; !byWeight.empty();) {
    const auto [weight, i] = byWeight.extract(byWeight.begin()).value();
    // Strictly rising, so that they are evicted in this order.
    least = weights[i] = std::max(weight, std::nextafter(least, HUGE_VAL));
    const Link& link = links[i];
    if (link.next < count) links[link.next].previous = link.previous, weigh(link.next);
    if (link.previous < 0) continue;
    links[link.previous].next = link.next;
    links[link.previous].candidate.chance += link.candidate.chance;
    weigh(link.previous);
  }
  return weights;
}

}  // namespace pagewise
