// What the cache has of a prompt, and why it has no more.
#pragma once

#include "cache/resume.h"
#include "cache/store.h"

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
  Lookup(Store& store, const Text& prompt, Match exact, int limit);

  // Goes on into shifted tokens, if that reaches further.
  void allowShifted();

  int length() const { return point_.length; }
  int matched() const { return match_.tokens; }
  int exactTokens() const { return text_.exactTokens; }
  const Reuse& reuse() const { return reuse_; }
  Node* anchor() const { return match_.path[length() / kPageTokens]; }
  Holdings take() const { return Resumer(store_.model, store_.pools, match_, text_).take(point_); }

  // Tells eviction that the match is in demand. Returns whether the prompt continues a conversation, whose
  // new tokens deserve protection too: it extends a branch's end, is mostly what nothing has reused before,
  // came back for what was evicted, or is an edit of something protected.
  bool recordUse(std::span<const int> marks);

 private:
  void explain();
  bool cameBack() const;
  bool goesOnShifted() const;
  bool editsProtectedText() const;

  Store& store_;
  Text text_;
  Match match_;
  int limit_;
  Resumer::Point point_;
  Ghosts::Sighting sighting_;
  Reuse reuse_;
};

}  // namespace pagewise
