// What the cache has of a prompt, and why it has no more.
#pragma once

#include "cache/cache_core.h"
#include "cache/resume.h"

namespace pagewise {

enum class Reason : uint8_t { kHit, kCold, kEvicted, kDiverged, kNoCheckpoint, kWindowEvicted, kMedia };

struct Reuse {
  int matched = 0;
  int reused = 0;
  int shifted = 0;
  Reason reason = Reason::kCold;
  int layer = kNoLayer;
  std::string shiftRefused = {};
};

class Lookup {
 public:
  // `exact` is the prompt's match among exact tokens. Nothing resumes after `limit`.
  Lookup(CacheCore& core, const TokenView& prompt, Match exact, int limit);

  // Also matches cached tokens that were shifted, if the prompt can then resume later.
  void allowShifted();

  int length() const { return point_.length; }
  int matched() const { return match_.tokens; }
  bool diverges() const { return match_.treeGoesOn; }
  int exactTokens() const { return text_.exactTokens; }
  const Reuse& reuse() const { return reuse_; }
  Node* anchor() const { return match_.path[length() / kPageTokens]; }
  PageTables take() const { return ResumeRule(core_.model, core_.pools, match_, text_).take(point_); }

  Node& lastMatchedPage() const { return *match_.path.back(); }
  // The one that the prompt resumes from, or null if it needs none.
  Checkpoint* checkpoint() const { return point_.checkpoint; }

 private:
  void explain();
  bool goesOnShifted() const;

  CacheCore& core_;
  TokenView text_;
  Match match_;
  int limit_;
  ResumeRule::Point point_;
  int evictedTokens_;  // how many tokens after the last matched page were once cached
  Reuse reuse_;
};

}  // namespace pagewise
