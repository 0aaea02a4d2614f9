// The keys that a sparse layer's tokens attend to. They are taken in ascending order, as if they were a
// sequence of their own, so blocks and segments count from the first of them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "attention/call.h"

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

// Takes each token's keys from its row of `selected`. Throws a range error for one that is out of range, in
// the future or repeated.
void selectGiven(const AttendCall& call, std::span<Selection> tokens, const Workers& workers);

// Visits the call's tokens in order, a slice at a time, with their keys still to be selected.
void forEachSlice(const AttendCall& call, const std::function<void(std::span<Selection>)>& visit);

}  // namespace pagewise
