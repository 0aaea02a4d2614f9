// Finds runs of a prompt that are cached at other positions, or after other tokens.
#pragma once

#include <deque>

#include "cache/checkpoint_plan.h"
#include "cache/kv_shifter.h"

namespace pagewise {

struct Splice {
  Span span;  // in the prompt
  int sourceEnd;
  PrefixTree::Anchor source;  // has the run's last token
};

// The runs of at least `minRun` tokens within `range`, in order. A run is found by a whole page of it, which
// any run of 31 tokens has.
std::vector<Splice> findSplices(CacheCore& core, const Node& root, const TokenView& prompt, Span range,
                                int minRun);

// Carries out a splice on `target`, whose tokens end at `length` within the run. A window is copied only
// where a piece ends, so the run is cut as near to the planned checkpoints as the source has its windows.
// The source's pages are held from the start, since making room for the copies would otherwise evict them.
class Splicer {
 public:
  Splicer(CacheCore& core, const Splice& splice, const TokenView& prompt, const CheckpointPlan& plan,
          PageTables& target, int length);

  bool isDone() const { return pieces_.empty(); }
  // Appends the next piece if it fits, and returns the target's length.
  int advance();

 private:
  struct Piece {
    int end;
    PageTables source;
  };

  PageTables take(int begin, int end) const;

  CacheCore& core_;
  const TokenView& prompt_;
  PageTables& target_;
  int length_;
  int distance_;
  Match source_;
  std::deque<Piece> pieces_;
  bool consumes_;
};

}  // namespace pagewise
