#include "cuda/backend/schedule.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <vector>

namespace pagewise {
namespace {

// Starting a tile and writing its result take about as long as this many keys.
constexpr int kOverheadKeys = 128;

int64_t costOf(const cuda::Tile& tile) { return int64_t{kOverheadKeys} + tile.seen.end - tile.seen.first; }

}  // namespace

void orderTiles(std::span<cuda::Tile> tiles, int blocks) {
  // Enough work to fill the gaps that the longest tile can leave, twice.
  int64_t left = costOf(std::ranges::max(tiles, {}, costOf)) * 2 * blocks;
  size_t first = tiles.size();
  while (first > 0 && left > 0) left -= costOf(tiles[--first]);
  std::ranges::stable_sort(tiles.subspan(first), std::greater(), costOf);
}

void dealTiles(std::span<cuda::Tile> tiles, int blocks) {
  using Busy = std::pair<int64_t, int>;  // until when, and with which tile
  std::priority_queue<Busy, std::vector<Busy>, std::greater<>> busy;
  for (int index = 0; index < std::ssize(tiles); ++index) {
    int64_t start = 0;
    if (index >= blocks) {
      start = busy.top().first;
      tiles[busy.top().second].next = index;
      busy.pop();
    }
    busy.emplace(start + costOf(tiles[index]), index);
  }
}

}  // namespace pagewise
