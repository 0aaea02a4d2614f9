// An indexer's keys in the pages. Every token's is kept, so a sequence can fork or be cut inside a block.
// Only the CPU's back end takes an indexer, so these pages are in the CPU's memory.
#pragma once

#include <span>

#include "attention/batch.h"
#include "attention/layer.h"

namespace pagewise {

// `keys` is [tokens, dim]. Throws a range error for a value that is not finite or too large for its type.
void writeIndexKeys(const Layer& layer, LayerPages pages, std::span<const Run> runs,
                    std::span<const float> keys, const Workers& workers);

// For QSA: makes the key of each block that ends within the run, from the stored keys of its tokens.
void deriveBlockKeys(const Layer& layer, LayerPages pages, const Run& run, const Workers& workers);

}  // namespace pagewise
