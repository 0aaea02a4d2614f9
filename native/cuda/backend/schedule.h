// The order in which blocks of threads take a call's tiles.
#pragma once

#include <span>

#include "cuda/work.h"

namespace pagewise {

// Tiles that read the same keys stay together, as the plan has them, so that they find those in the L2 cache.
// The last ones go longest first, so that the blocks finish together.
void orderTiles(std::span<cuda::Tile> tiles, int blocks);

// Gives each tile in turn to the block that would be free first, and links each block's tiles by `next`.
// Block i starts with tile i.
void dealTiles(std::span<cuda::Tile> tiles, int blocks);

}  // namespace pagewise
