// Turns a step into tiles of work. The plan decides who computes what and never in which order a row's sums
// are taken, so it is free to depend on the batch and the thread count.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "attention/batch.h"
#include "attention/row_tile.h"

namespace pagewise {

struct PlannedToken {
  int index;  // in the batch
  cpu::KeyRange visible;
  int firstPart;  // its partial results, in key order
  int parts;
};

enum class TileKind : uint8_t {
  kPrefix,    // merges its segments, which are the rows' first, into part `part`
  kSegments,  // keeps each segment as a part of its own, from `part` on
  kFinish,    // merges the rows' parts and then its own segments, if any, and writes the output
};

// Rows of each of some KV heads against a range of keys. Row r is query head r % groupSize of token
// r / groupSize.
struct Tile {
  TileKind kind;
  Span kvHeads;
  int64_t firstRow;
  int rows;
  const PageId* pages;
  int writtenKeys;
  cpu::KeyRange keys;  // starts at a segment's start
  int part;
};

struct Plan {
  std::vector<PlannedToken> tokens;
  std::vector<Tile> tiles;
  std::vector<Tile> laterTiles;  // these need the parts that `tiles` leave
  int parts = 0;
  int threads = 1;
  int laterThreads = 1;
};

Plan makePlan(const Layer& layer, std::span<const Run> runs, bool causal, int threads);

}  // namespace pagewise
