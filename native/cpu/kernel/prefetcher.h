#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// Prefetches ranges of memory in equal shares, so that the requests are spread over a whole product.
class Prefetcher {
 public:
  Prefetcher(const PrefetchRanges& ranges, int shares)
      : next_(ranges.starts),
        end_(ranges.starts + ranges.count),
        lines_((ranges.bytes + 2 * kLineBytes - 2) / kLineBytes),
        share_((ranges.count * lines_ + shares - 1) / shares) {}

  PAGEWISE_INLINE void advance(int shares) {
    for (int left = shares * share_; left > 0 && next_ < end_;) {
      const int last = lesser(lines_, line_ + left);
      left -= last - line_;
      for (; line_ < last; ++line_) prefetch(*next_ + line_ * kLineBytes);
      if (line_ == lines_) line_ = 0, ++next_;
    }
  }

 private:
  const std::byte* const* next_;
  const std::byte* const* end_;
  int lines_;
  int share_;
  int line_ = 0;
};

}  // namespace pagewise::cpu::PAGEWISE_TARGET
