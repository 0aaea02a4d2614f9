#include "attention/selection.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "error.h"

namespace pagewise {
namespace {

// A batch is taken in slices of about this many selected keys, which bounds the working memory.
constexpr int kKeysPerSlice = 1 << 18;

void selectRow(Selection& token, std::span<const int32_t> row) {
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

}  // namespace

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

void selectGiven(const AttendCall& call, std::span<Selection> tokens, const Workers& workers) {
  const SparseTensors& sparse = call.sparse;
  workers.forEach(tokens.size(), [&](size_t i) {
    selectRow(tokens[i], {sparse.selected + tokens[i].index * sparse.width, sparse.width});
  });
}

void forEachSlice(const AttendCall& call, const std::function<void(std::span<Selection>)>& visit) {
  std::vector<Selection> slice;
  size_t keys = 0;
  int index = 0;
  for (const Run& run : call.runs) {
    for (int position = run.start; position < run.end(); ++position) {
      slice.push_back({index++, position, run.pages});
      keys += std::max<size_t>(cpu::kBlockKeys, call.layer->indexer
                                                    ? std::min<size_t>(call.sparse.width, position + 1)
                                                    : call.sparse.width);
      if (keys < kKeysPerSlice) continue;
      visit(slice);
      slice.clear();
      keys = 0;
    }
  }
  if (!slice.empty()) visit(slice);
}

}  // namespace pagewise
