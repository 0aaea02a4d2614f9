#pragma once

#include "cpu/backend/row_tile.h"

namespace pagewise {

// The rows of one block of keys, and those of the next block, to prefetch.
struct RowList {
  const std::byte* rows[2 * cpu::kBlockKeys];
  int count;  // in this block
};

// Runs the f32 kernels on scattered rows. They are decoded a piece at a time, so that each piece stays in
// the first-level cache until it has been used.
class GatheredKeys {
 public:
  // Every row of the block sees all of the list's keys.
  GatheredKeys(const cpu::Target& target, cpu::Block& block, int count);

  void score(KvType type, const RowList& keys);
  void accumulate(KvType type, const RowList& values);

 private:
  const cpu::Target& target_;
  cpu::Block& block_;
  float* panels_;
};

}  // namespace pagewise
