// Finds runs of a prompt that are cached at other positions, or after other tokens.
#pragma once

#include "cache/key_mover.h"

namespace pagewise {

struct Splice {
  Span span;  // in the prompt
  int sourceEnd;
  PrefixTree::Anchor source;  // has the run's last token
};

// The runs of at least `minRun` tokens within `range`, in order. A run is found by a whole page of it, which
// any run of 31 tokens has.
std::vector<Splice> findSplices(Store& store, const Node& root, const Text& prompt, Span range, int minRun);

// Carries out a splice on `target`, whose tokens end at `length` within the run. It holds the source's pages
// from the start, since making room for the copies would otherwise evict them.
class Splicer {
 public:
  Splicer(Store& store, const Splice& splice, const Text& prompt, Holdings& target, int length);

  // Where the run ends, now that some of it may have been evicted.
  int end() const { return end_; }
  // Appends tokens, up to the latest length at or before `limit` for which the source has its windows, if
  // they fit. Returns the target's length.
  int advance(int limit);

 private:
  Store& store_;
  const Text& prompt_;
  Holdings& target_;
  int length_;
  int distance_;
  Match source_;
  int end_;
  Holdings held_;
};

}  // namespace pagewise
