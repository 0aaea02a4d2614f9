#include "cpu/backend/balance.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace pagewise {
namespace {

// Costs are in multiply-adds. Reading and converting a tile's keys costs as much as this many more rows.
constexpr double kRowsPerRead = 6;
// Packing a row's query, and writing its result, cost as much as this many more keys.
constexpr double kKeysPerRow = 16;
// For one value of a part, which is usually in another core's cache.
constexpr double kMergeCost = 16;
// A tile of less is not worth claiming.
constexpr double kLeastTileCost = 80'000;
// Shorter tiles leave less to gain than balancing them costs.
constexpr double kLeastBalancedCost = 4 * kLeastTileCost;
// Estimates are not good enough to cut tiles for a smaller gain.
constexpr double kLeastGain = 1.03;
// Many threads would make a prefill's tiles so short that reading keys took a sixth of their time.
constexpr int kThreadsForTall = 8;
constexpr int kTallRows = 132;

int ceilingOf(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

// Threads that each take the next tile as they come free.
class Threads {
 public:
  explicit Threads(int count) : freeAt_(count) {}

  double nextStart() const { return freeAt_.front(); }
  double end() const { return std::ranges::max(freeAt_); }

  // Returns when the tile ends.
  double take(double cost) {
    std::ranges::pop_heap(freeAt_, std::greater<>());
    const double end = freeAt_.back() += cost;
    std::ranges::push_heap(freeAt_, std::greater<>());
    return end;
  }

 private:
  std::vector<double> freeAt_;  // a heap, with the soonest first
};

// Arranges a list of tiles so that the threads finish it together.
class Balancer {
 public:
  Balancer(const Layer& layer, const Plan& plan, std::vector<Tile>& tiles)
      : layer_(layer), plan_(plan), group_(layer.groupSize()), tiles_(tiles) {
    for (const Tile& tile : tiles) {
      const double cost = costOf(tile);
      total_ += cost;
      largest_ = std::max(largest_, cost);
    }
    deadline_ = kLeastGain * total_ / plan.threads;
  }

  double total() const { return total_; }

  void balance() {
    if (largest_ < kLeastBalancedCost) return;
    costs_.reserve(tiles_.size());
    for (const Tile& tile : tiles_) costs_.push_back(costOf(tile));
    sortTail();
    cutLateTiles();
  }

 private:
  double costOf(const Tile& tile) const {
    const PlannedToken& first = plan_.tokens[tile.firstRow / group_];
    const PlannedToken& last = plan_.tokens[(tile.firstRow + tile.rows - 1) / group_];
    const int keys =
        std::min(tile.keys.end, last.visible.end) - std::max(tile.keys.begin, first.visible.begin);
    const int parts = tile.kind == TileKind::kFinish ? first.parts : 0;
    const double products = keys <= 0 ? 0 : (tile.rows + kRowsPerRead) * keys + tile.rows * kKeysPerRow;
    return tile.kvHeads.size() * (products * (layer_.kv.keyDim + layer_.kv.valueDim) +
                                  kMergeCost * tile.rows * parts * layer_.kv.valueDim);
  }

  // The last tiles go longest first. Those before them stay head by head, which keeps their keys in cache.
  void sortTail() {
    size_t first = tiles_.size();
    for (double cost = 0; first > 0 && cost < 2 * largest_ * plan_.threads;) cost += costs_[--first];
    if (std::ranges::is_sorted(std::span(costs_).subspan(first), std::greater<>())) return;
    const std::vector<Tile> unsorted = tiles_;
    std::vector<std::pair<double, size_t>> order;
    order.reserve(tiles_.size() - first);
    for (size_t i = first; i < tiles_.size(); ++i) order.emplace_back(-costs_[i], i);
    std::ranges::sort(order);
    for (const auto& [negated, i] : order) {
      tiles_[first] = unsorted[i];
      costs_[first++] = -negated;
    }
  }

  // Cuts the tiles that would end late into as many pieces as end soonest. Each piece of a head reads its
  // keys again, so more is not always better.
  void cutLateTiles() {
    Threads start(plan_.threads);
    size_t first = 0;
    for (; first < tiles_.size() && start.nextStart() + costs_[first] <= deadline_; ++first)
      start.take(costs_[first]);
    if (first == tiles_.size()) return;

    Threads uncut = start;
    std::vector<bool> isLate;
    for (size_t i = first; i < tiles_.size(); ++i) isLate.push_back(uncut.take(costs_[i]) > deadline_);
    const auto forEachPiece = [&](int pieces, const auto& visit) {
      for (size_t i = first; i < tiles_.size(); ++i)
        isLate[i - first] ? cut(i, pieces, visit) : visit(tiles_[i], costs_[i]);
    };
    double soonest = uncut.end();
    int best = 1;
    for (const int pieces : {2, 3, 4, 6, 8, 16, 32, 64}) {
      if (soonest <= deadline_ || pieces > 4 * best || pieces * kLeastTileCost > 2 * largest_) break;
      Threads threads = start;
      forEachPiece(pieces, [&](const Tile& /*piece*/, double cost) { threads.take(cost); });
      if (threads.end() * kLeastGain > soonest) continue;
      soonest = threads.end();
      best = pieces;
    }
    if (best == 1) return;
    std::vector<Tile> tiles(tiles_.data(), tiles_.data() + first);
    forEachPiece(best, [&](const Tile& piece, double /*cost*/) { tiles.push_back(piece); });
    tiles_ = std::move(tiles);
  }

  // Between heads first, since that reads nothing twice.
  template <class Visit>
  void cut(size_t index, int mostPieces, const Visit& visit) const {
    const Tile& tile = tiles_[index];
    const auto pieces = static_cast<int>(std::clamp<double>(costs_[index] / kLeastTileCost, 1, mostPieces));
    const int heads = ceilingOf(tile.kvHeads.size(), pieces);
    const int rows = ceilingOf(tile.rows, std::max(1, pieces / tile.kvHeads.size()));
    Tile piece = tile;
    for (int head = tile.kvHeads.begin; head < tile.kvHeads.end; head += heads) {
      piece.kvHeads = {head, std::min(head + heads, tile.kvHeads.end)};
      for (int row = 0; row < tile.rows; row += rows) {
        piece.firstRow = tile.firstRow + row;
        piece.rows = std::min(rows, tile.rows - row);
        visit(piece, costOf(piece));
      }
    }
  }

  const Layer& layer_;
  const Plan& plan_;
  int group_;
  std::vector<Tile>& tiles_;
  std::vector<double> costs_;
  double total_ = 0;
  double largest_ = 0;
  double deadline_ = 0;  // a little more than a thread's share
};

}  // namespace

Plan planForCpu(const Layer& layer, std::span<const Run> runs, bool causal, int threads) {
  Plan plan{makePlan(layer, runs, causal,
                     {.threads = threads, .tallRows = threads >= kThreadsForTall ? kTallRows : 0})};
  if (plan.threads == 1) return plan;
  Balancer(layer, plan, plan.tiles).balance();
  Balancer later(layer, plan, plan.laterTiles);
  later.balance();
  plan.sharesLaterTiles = plan.laterTiles.size() > 1 && later.total() >= 2 * kLeastTileCost;
  const auto isEarly = [](const Tile& tile) { return tile.kind != TileKind::kFinish && !tile.readsOwnKeys; };
  plan.earlyTiles = std::ranges::find_if_not(plan.tiles, isEarly) - plan.tiles.begin();
  return plan;
}

}  // namespace pagewise
