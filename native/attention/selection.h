#pragma once

#include <span>
#include <vector>

#include "attention/batch.h"

namespace pagewise {

// One token of a batch, and the keys that it attends to.
struct Selection {
  int index;  // in the batch
  int position;
  const PageId* pages;
  std::vector<int32_t> keys = {};  // ascending
};

// Sorts positions that are at most `largest`.
void sortPositions(std::vector<int32_t>& positions, int largest);

// Takes a token's keys from its row of `selected`. Throws a range error for one that is out of range, in the
// future or repeated.
void selectGiven(Selection& token, std::span<const int32_t> row);

}  // namespace pagewise
