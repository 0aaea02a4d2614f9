#pragma once

#include "cache/cache.h"
#include "cache/checkpoint_plan.h"
#include "cache/splices.h"
#include "cache/tree_cursor.h"

namespace pagewise {

class Step;

// All that an open sequence has. A fork is a copy of it.
struct SequenceData {
  std::vector<Token> tokens;  // followed by those of a step in progress
  int length;
  int exactTokens;
  std::vector<Token> prompt;
  std::vector<Media> media;
  CheckpointPlan plan;
  std::vector<Splice> splices;  // still to come
  Turn turn;
  TreeCursor cursor;
  PageTables pages;
};

class Sequence : public std::enable_shared_from_this<Sequence> {
 public:
  Sequence(std::shared_ptr<Cache> cache, SequenceData contents, Reuse reuse);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() { close(); }

  // These two also answer once the sequence is closed.
  int length() const { return contents_ == nullptr ? lengthAtClose_ : contents_->length; }
  const Reuse& reuse() const { return reuse_; }

  const Cache& cache() const { return *cache_; }
  // These throw CLOSED once the sequence is.
  const SequenceData& contents() const;
  const Model& model() const { return contents(), cache_->core().model; }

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

  // For the cache.
  void spliceDueRuns();
  // For a prompt that matches all of this sequence's whole pages. Publishes the last tokens, and takes a
  // checkpoint at the end if the prompt has those too.
  void shareEnd(const TokenView& prompt);

  // For a step. The first throws BUSY if the sequence is in one.
  PageTables& idlePages() { return idleContents().pages; }
  const Step* step() const { return step_; }
  void enterStep(Step& step, std::span<const Token> tokens);
  // Drops all but `count` of the step's tokens, which `commit` then adds. It cannot fail.
  void leaveStep(int count);
  void commit(int count);

 private:
  SequenceData& idleContents() const;
  TokenView text() const;
  TokenView promptText() const;
  OpenSequences::End end() const;
  void rewindTo(int length);
  void cutTo(int length);
  // Runs a change that cannot be undone. If memory or the GPU fails in it, the sequence is closed.
  template <class Change>
  void closingOnFailure(const Change& change);
  void drop();

  void grow(int length);
  void checkpoint(int length);
  void applySplice(const Splice& splice);

  std::shared_ptr<Cache> cache_;
  std::unique_ptr<SequenceData> contents_;
  Reuse reuse_;
  OpenSequences::Entries::iterator listedAt_;
  Step* step_ = nullptr;
  int lengthAtClose_ = 0;
};

}  // namespace pagewise
