// Finds runs of a prompt that are cached at other positions, or after other tokens.
#pragma once

#include <deque>

#include "cache/checkpoint_plan.h"
#include "cache/kv_shifter.h"

namespace pagewise {

struct Splice {
  Span span;  // in the prompt
  int sourceEnd;
  PrefixTree::Anchor source;  // the node that has the run's last token
};

// The runs of at least `minRun` tokens within `range`, in order. A run is found by looking up a whole cached
// page within it. Any run of 31 tokens contains one, and a shorter run may be missed.
std::vector<Splice> findSplices(CacheCore& core, const Node& root, const TokenView& prompt, Span range,
                                int minRun);

// Carries out a splice on `target`, whose tokens end at `length` within the run. The run is copied in pieces,
// and of window layers only the window at each piece's end. So that the planned checkpoints can be taken, a
// piece ends at each, or at the latest length before it for which the source still has its windows. The
// source's pages are held from the start, since making room for the copies would otherwise evict them.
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
