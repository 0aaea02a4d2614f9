#pragma once

#include "cache/cache.h"
#include "cache/checkpoint_plan.h"
#include "cache/splices.h"
#include "cache/trail.h"

namespace pagewise {

class Step;

// All that an open sequence has. A fork is a copy of it.
struct Contents {
  std::vector<Token> tokens;  // followed by those of a step in progress
  int length;
  int exactTokens;
  std::vector<Token> prompt;
  std::vector<Media> media;
  CheckpointPlan plan;
  std::vector<Splice> splices;  // still to come
  Trail trail;
  Holdings pages;
};

class Sequence : public std::enable_shared_from_this<Sequence> {
 public:
  Sequence(std::shared_ptr<Cache> cache, Contents contents, Reuse reuse);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() { close(); }

  // These two also answer once the sequence is closed.
  int length() const { return contents_ == nullptr ? lengthAtClose_ : contents_->length; }
  const Reuse& reuse() const { return reuse_; }

  const Cache& cache() const { return *cache_; }
  // These throw CLOSED once the sequence is.
  const Contents& contents() const;
  const Model& model() const { return contents(), cache_->store().model; }

  std::span<const Token> nextChunk(int most) const;
  std::shared_ptr<Sequence> fork() const;
  // Empty once the sequence is closed.
  std::vector<Key> exactKeys() const {
    return contents_ == nullptr ? std::vector<Key>() : text().exactKeys();
  }
  int truncate(int length);
  void shift(int start, int count);
  // Throws unless `read` may be called for these tokens.
  void checkRead(int layer, Span range) const;
  void read(int layer, Span range, float* k, float* v) const;
  void close();

 private:
  friend class Cache;
  friend class Step;

  Contents& idleContents() const;
  Text text() const;
  Text promptText() const;
  void cutTo(int length);
  // Runs a change that cannot be undone. If memory or the GPU fails in it, the sequence is closed.
  template <class Change>
  void closingOnFailure(const Change& change);
  void drop();

  // Takes the first `count` tokens of a step.
  void commit(int count);
  void grow(int length);
  void spliceDueRuns();
  void applySplice(const Splice& splice);
  // Lets a prompt that continues this sequence resume at its end. Returns whether the tree may have changed.
  bool shareEnd(const Match& match, const Text& prompt);

  std::shared_ptr<Cache> cache_;
  std::unique_ptr<Contents> contents_;
  Reuse reuse_;
  std::list<Sequence*>::iterator listedAt_;
  Step* step_ = nullptr;
  int lengthAtClose_ = 0;
};

}  // namespace pagewise
