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

// Appends to `target`, whose tokens end at `length` within the run, as much of the run's rest as is still
// held and fits. Returns the new length.
int applySplice(Store& store, const Splice& splice, const Text& prompt, Holdings& target, int length);

}  // namespace pagewise
