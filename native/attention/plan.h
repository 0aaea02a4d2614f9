// Turns a step into tiles of work. The plan decides who computes what and never in which order a row's sums
// are taken, so it is free to depend on the batch and the thread count.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "attention/batch.h"
#include "attention/layer.h"
#include "tile_kind.h"

namespace pagewise {

struct PlannedToken {
  int index;  // in the batch
  cpu::KeyRange visible;
  int firstPart;  // its parts are the partial results that tiles leave for it, in key order
  int parts;
};

// One task: the same query rows of one or more KV heads, against a range of keys. Within a KV head, row r is
// query head r % groupSize of token r / groupSize.
struct Tile {
  TileKind kind;
  Span kvHeads;
  int64_t firstRow;
  int rows;
  const PageId* pages;
  int writtenKeys;
  cpu::KeyRange keys;  // starts at a segment's start
  int part;
  bool readsOwnKeys;  // some of those that the step writes
};

struct Plan {
  std::vector<PlannedToken> tokens;
  std::vector<Tile> tiles;
  std::vector<Tile> laterTiles;  // these need the parts that `tiles` leave
  int parts = 0;
  int threads = 1;
  // The leading tiles that neither read the runs' own keys nor write output, and so need not wait for the KV
  // write.
  size_t earlyTiles = 0;
  // Whether `laterTiles` are worth sharing among threads. If not, the calling thread runs them alone at the
  // end.
  bool sharesLaterTiles = false;
};

// What suits a device. The defaults are the CPU's.
struct PlanLimits {
  int threads;
  // Enough to keep threads level when some start late or run slowly.
  int tilesPerThread = 8;
  // With fewer rows, a tile spends more on reading keys than on multiplying them.
  int leastRows = 24;
  int mostRows = cpu::kTileRows;
  int rowStep = 6;
  // A long run's tiles grow towards this many rows, even if that leaves each thread only two. 0 for never.
  int tallRows = 0;
  // The CPU's own prefetcher needs runs of about this length, so a tile of few rows takes neighbouring heads.
  size_t runBytes = size_t{32} << 10;
  // Whether threads take the next tile as they come free, so that only the last tiles need to be small.
  bool tapers = true;
};

Plan makePlan(const Layer& layer, std::span<const Run> runs, bool causal, const PlanLimits& limits);

}  // namespace pagewise
