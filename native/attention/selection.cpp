#include "attention/selection.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "error.h"

namespace pagewise {

// By radix: comparisons would take a third as long as the attention that follows.
void sortPositions(std::vector<int32_t>& positions, int largest) {
  if (std::ranges::is_sorted(positions)) return;
  std::vector<int32_t> sorted(positions.size());
  for (int shift = 0; shift < 32 && largest >> shift != 0; shift += 8) {
    std::array<uint32_t, 256> starts{};
    for (const int32_t position : positions) ++starts[position >> shift & 0xff];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const int32_t position : positions) sorted[starts[position >> shift & 0xff]++] = position;
    positions.swap(sorted);
  }
}

void selectGiven(Selection& token, std::span<const int32_t> row) {
  // The copy is what is checked, since another thread may be writing to a shared row.
  token.keys.assign(row.begin(), row.end());
  const auto wrong =
      std::ranges::find_if(token.keys, [&](int32_t key) { return key < -1 || key > token.position; });
  if (wrong != token.keys.end()) {
    fail(ErrorCode::kRange, "selected[", token.index * row.size() + (wrong - token.keys.begin()),
         "] must be -1 or a position from 0 to its token's, ", token.position, ", got ", *wrong);
  }
  std::erase(token.keys, -1);
  sortPositions(token.keys, token.position);
  const auto repeated = std::ranges::adjacent_find(token.keys);
  if (repeated != token.keys.end()) {
    fail(ErrorCode::kRange, "selected must have distinct positions in each row, got ", *repeated,
         " repeated in row ", token.index);
  }
}

}  // namespace pagewise
