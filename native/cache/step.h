#pragma once

#include <atomic>
#include <functional>

#include "attention/queries.h"
#include "attention/step_plans.h"
#include "cache/reservation.h"
#include "cache/sequence.h"
#include "cache/strand.h"

namespace pagewise {

struct StepRow {
  std::shared_ptr<Sequence> sequence;
  std::vector<Token> tokens;
};

// New tokens for some sequences, on their way through the layers.
class Step {
 public:
  struct StateView {
    std::byte* previous;  // null for a new sequence, whose state is zeros
    std::byte* next;
    size_t bytes;
    std::shared_ptr<PageMemory> memory;
  };

  // Called on any thread, with null or with what went wrong.
  using Done = std::function<void(std::exception_ptr)>;

  static bool fits(Cache& cache, const std::vector<StepRow>& rows);
  // For work that can be left undone. Evicts nothing that is worth more than the rest of the row's prompt,
  // and returns whether the row then fits.
  static bool makeSpareRoom(Cache& cache, const StepRow& row);
  // For each row, whether there is room for it beside the rows before it that fit.
  static std::vector<bool> whichFit(Cache& cache, const std::vector<StepRow>& rows);

  Step(const std::shared_ptr<Cache>& cache, std::vector<StepRow> rows);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() { abort(); }

  void write(int layer, const KvInput& input);
  void attend(int layer, const QueryInput& queries, const KvInput& input);
  // The same on the caller's threads, in place of the cache's.
  void write(int layer, const KvInput& input, const Workers& workers);
  void attend(int layer, const QueryInput& queries, const KvInput& input, const Workers& workers);
  // The inputs may be freed once this returns, but not the outputs. After `done`, the step's thread must call
  // `retire`.
  void attendLater(int layer, const QueryInput& queries, const KvInput& input, Done done);
  void retire(int layer, bool failed);
  StateView state(int layer, int row);

  // `keep` has a count for each row.
  void commit(const std::optional<std::vector<int>>& keep = {});
  // Returns once the workers have left. Does nothing if the step has ended.
  void abort();
  bool wasAborted() const { return aborted_; }

  // Called before the step's pages are released.
  std::function<void()> onEnd;

  const Model& model() const { return openCore().model; }
  // All of a row's sequence, up to the end of its new tokens.
  std::span<const Token> tokensOf(size_t row) const { return rows_.at(row).sequence->contents().tokens; }
  const Reservation& reservation() const { return *reservation_; }

 private:
  // A layer's queries, and the tokens that they belong to.
  struct Prepared {
    std::shared_ptr<const StepPlans::Entry> planned;
    Queries queries;
    bool writes;  // false if the layer shares another's KV
  };

  static std::vector<Reservation::Row> check(Cache& cache, const std::vector<StepRow>& rows);
  static Reservation plan(Cache& cache, const std::vector<StepRow>& rows);
  CacheCore& openCore() const;
  const Layer& pendingLayer(int layer) const;
  LayerPages pagesOf(int layer) const;
  std::span<const Run> runsOf(int layer) const;
  Prepared prepare(int layer, const QueryInput& queries, const KvInput& input, bool mustCopy,
                   const Workers& workers);
  WriteCall writeOf(int layer, const Prepared& prepared, const KvInput& input) const;
  AttendCall callOf(int layer, const Prepared& prepared) const;
  void checkComplete(const std::vector<int>& keep) const;
  void finish(std::span<const int> keep);

  std::shared_ptr<Cache> cache_;
  std::vector<StepRow> rows_;
  std::unique_ptr<Reservation> reservation_;  // null once the step has ended
  size_t tokens_ = 0;
  std::vector<std::vector<Span>> media_;  // by row
  std::vector<std::vector<Run>> runs_;    // by group
  std::vector<bool> done_;                // by layer
  std::vector<bool> stateTaken_;          // by row, then layer
  StepPlans plans_;
  Strand strand_;
  int pending_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace pagewise
