#include "cache/step.h"

#include <set>

namespace pagewise {
namespace {

// The media spans that reach into a row's new tokens.
std::vector<Span> mediaIn(const SequenceData& own, const std::vector<Token>& added) {
  std::vector<Span> spans;
  const int end = own.length + static_cast<int>(added.size());
  for (auto span = std::ranges::upper_bound(own.media, own.length, {}, &Span::end);
       span != own.media.end() && span->begin < end; ++span) {
    const Token first = span->begin < own.length ? own.tokens[span->begin] : added[span->begin - own.length];
    if (first == span->firstToken) spans.push_back(*span);
  }
  return spans;
}

void checkWhole(const std::vector<Span>& media, int length, const std::string& name) {
  for (const Span& span : media) {
    if (!span.splitBy(length)) continue;
    fail(ErrorCode::kRange, name, " must not end inside the media span ", span.begin, " to ", span.end,
         ", whose tokens see ahead, got an end at ", length);
  }
}

}  // namespace

std::vector<Reservation::Row> Step::check(Cache& cache, const std::vector<StepRow>& rows) {
  CacheCore& core = cache.core();
  std::vector<Reservation::Row> wanted;
  std::set<const Sequence*> seen;
  size_t tokens = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto& [sequence, added] = rows[i];
    if (&sequence->cache() != &cache)
      fail(ErrorCode::kRange, "rows[", i, "].sequence must be of this cache, got another's");
    PageTables& pages = sequence->idlePages();
    const SequenceData& own = sequence->contents();
    if (rows.size() > 1 && !seen.insert(sequence.get()).second) {
      fail(ErrorCode::kRange, "rows[", i, "].sequence must be in one row only, got it twice");
    }
    tokens += added.size();
    if (added.empty()) fail(ErrorCode::kRange, "rows[", i, "].tokens must have at least one token, got none");
    if (std::max(tokens, own.length + added.size()) > kMaxTokens) {
      fail(ErrorCode::kRange, "rows[", i, "].tokens must leave the step and its sequence at most ",
           kMaxTokens, " tokens, got ", added.size(), " more");
    }
    const auto count = static_cast<int>(added.size());
    if (core.model.seesAheadInMedia())
      checkWhole(mediaIn(own, added), own.length + count, concat("rows[", i, "].tokens"));
    wanted.push_back({&pages, own.length, count});
  }
  return wanted;
}

Reservation Step::plan(Cache& cache, const std::vector<StepRow>& rows) {
  Reservation reservation(cache.core());
  if (rows.empty()) fail(ErrorCode::kRange, "rows must have at least one row, got none");
  for (const Reservation::Row& row : check(cache, rows)) reservation.add(row, SIZE_MAX);
  return reservation;
}

std::vector<bool> Step::whichFit(Cache& cache, const std::vector<StepRow>& rows) {
  Reservation reservation(cache.core());
  const Budget& budget = cache.core().pools.budget();
  std::vector<bool> fit;
  for (const Reservation::Row& row : check(cache, rows))
    fit.push_back(reservation.add(row, budget.maxBytes - budget.liveBytes));
  return fit;
}

bool Step::fits(Cache& cache, const std::vector<StepRow>& rows) {
  return cache.core().evictor.canMakeRoom(plan(cache, rows).bytesNeeded());
}

bool Step::makeSpareRoom(Cache& cache, const StepRow& row) {
  CacheCore& core = cache.core();
  const size_t bytes = plan(cache, {row}).bytesNeeded();
  return core.evictor.makeRoomBelow(
      bytes, core.policy.valueOf(row.sequence->contents().turn, row.sequence->reuse().reused));
}

Step::Step(const std::shared_ptr<Cache>& cache, std::vector<StepRow> rows)
    : cache_(cache),
      rows_(std::move(rows)),
      reservation_(std::make_unique<Reservation>(plan(*cache, rows_))) {
  CacheCore& core = cache->core();
  core.checkRoom(reservation_->bytesNeeded(), "the step");
  try {
    reservation_->take();
    const Model& model = core.model;
    done_.resize(model.layers().size());
    if (model.hasState()) stateTaken_.resize(rows_.size() * done_.size());
    runs_.resize(model.tokenGroups());
    media_.reserve(rows_.size());
    for (const auto& [sequence, added] : rows_) {
      const SequenceData& own = sequence->contents();
      media_.push_back(mediaIn(own, added));
      for (int group = 0; group < model.tokenGroups(); ++group) {
        runs_[group].push_back(
            {own.pages[group].data(), own.length, static_cast<int>(added.size()), media_.back()});
      }
      sequence->enterStep(*this, added);
      tokens_ += added.size();
    }
  } catch (...) {
    abort();
    throw;
  }
}

CacheCore& Step::openCore() const {
  if (reservation_ == nullptr)
    fail(ErrorCode::kClosed, "the step has been ", aborted_ ? "aborted" : "committed");
  return cache_->core();
}

const Layer& Step::pendingLayer(int layer) const {
  const Layer& found = openCore().model.attention(layer);
  if (done_[layer])
    fail(ErrorCode::kRange, "layer must be one that this step has not run yet, got ", layer, " again");
  return found;
}

LayerPages Step::pagesOf(int layer) const {
  const CacheCore& core = cache_->core();
  const ModelLayer& placed = core.model.layers()[layer];
  return core.pools[placed.group].layerPages(placed);
}

std::span<const Run> Step::runsOf(int layer) const {
  return runs_[cache_->core().model.layers()[layer].group];
}

void Step::write(int layer, const KvInput& input) { write(layer, input, openCore().workers); }

void Step::write(int layer, const KvInput& input, const Workers& workers) {
  const Layer& target = pendingLayer(layer);
  const int source = openCore().model.layers()[layer].source;
  if (source != layer) {
    fail(ErrorCode::kRange, "layer must be one that stores KV, got ", layer, ", which shares that of layer ",
         source);
  }
  checkKvSizes(target, input, tokens_);
  writeKv({&target, pagesOf(layer), runsOf(layer), input}, workers);
  done_[layer] = true;
}

// Checks the call and the sizes of its inputs. Their values are checked later, in parallel.
Step::Prepared Step::prepare(int layer, const QueryInput& queries, const KvInput& input, bool mustCopy,
                             const Workers& workers) {
  const Layer& target = pendingLayer(layer);
  const int source = openCore().model.layers()[layer].source;
  const auto planned = plans_.get(target, runsOf(layer), queries.lastTokens, workers.threads);
  Prepared prepared{planned, Queries(target, queries, planned->tokens, mustCopy, workers), source == layer};
  if (prepared.writes) {
    checkKvSizes(target, input, tokens_);
  } else if (input.k || input.v || input.indexK) {
    fail(ErrorCode::kType, "k and v must be left out for layer ", layer, ", which shares those of layer ",
         source);
  } else if (!done_[source]) {
    fail(ErrorCode::kIncompleteStep, "layer ", layer, " shares the KV of layer ", source,
         ", which must run first");
  }
  return prepared;
}

WriteCall Step::writeOf(int layer, const Prepared& prepared, const KvInput& input) const {
  return {&pendingLayer(layer), pagesOf(layer), prepared.writes ? runsOf(layer) : std::span<const Run>(),
          input};
}

// It can run on any thread, and reads nothing that changes while the step is open.
AttendCall Step::callOf(int layer, const Prepared& prepared) const {
  const StepPlans::Entry& planned = *prepared.planned;
  AttendCall call = prepared.queries.call(pendingLayer(layer), pagesOf(layer), planned.runs, &aborted_);
  if (planned.plan) call.plan = &*planned.plan;
  return call;
}

void Step::attend(int layer, const QueryInput& queries, const KvInput& input) {
  attend(layer, queries, input, openCore().workers);
}

void Step::attend(int layer, const QueryInput& queries, const KvInput& input, const Workers& workers) {
  const Prepared prepared = prepare(layer, queries, input, false, workers);
  strand_.drain();
  const AttendCall call = callOf(layer, prepared);
  call.layer->backend->writeAndAttend(prepared.queries, writeOf(layer, prepared, input), call, workers);
  done_[layer] = true;
}

void Step::attendLater(int layer, const QueryInput& queries, const KvInput& input, Done done) {
  const Workers workers = openCore().workers;
  auto prepared = std::make_shared<Prepared>(prepare(layer, queries, input, true, workers));
  prepared->queries.check(workers);
  writeKv(writeOf(layer, *prepared, input), workers);
  const AttendCall call = callOf(layer, *prepared);
  auto job = [call, workers, prepared = std::move(prepared), done = std::move(done)] {
    done(failureOf([&] {
      checkCancelled(call.cancelled);
      pagewise::attend(call, workers);
    }));
  };
  strand_.post(openCore().threadPool, std::move(job), call.layer->backend->cpuWork(call));
  done_[layer] = true;
  ++pending_;
}

void Step::retire(int layer, bool failed) {
  --pending_;
  if (failed) done_[layer] = false;
}

Step::StateView Step::state(int layer, int row) {
  CacheCore& core = openCore();
  const ModelLayer& placed = core.model.recurrent(layer);
  if (row < 0 || row >= std::ssize(rows_))
    fail(ErrorCode::kRange, "row must be from 0 to ", rows_.size() - 1, ", got ", row);
  stateTaken_[row * done_.size() + layer] = true;
  const PagePool& pool = core.pools[placed.group];
  const PageId previous = rows_[row].sequence->contents().pages.back().at(0);
  const LayerPages pages = pool.layerPages(placed);
  return {previous == kNoPage ? nullptr : pages.at(previous), pages.at(reservation_->nextState(row)),
          placed.stateBytes, pool.sections()[placed.section].memory};
}

void Step::checkComplete(const std::vector<int>& keep) const {
  const Model& model = openCore().model;
  if (keep.size() != rows_.size()) {
    fail(ErrorCode::kRange, "keep must have one count per row (", rows_.size(), "), got ", keep.size());
  }
  for (size_t row = 0; row < rows_.size(); ++row) {
    if (keep[row] < 0 || keep[row] > std::ssize(rows_[row].tokens)) {
      fail(ErrorCode::kRange, "keep[", row, "] must be from 0 to ", rows_[row].tokens.size(), ", got ",
           keep[row]);
    }
    if (model.seesAheadInMedia())
      checkWhole(media_[row], rows_[row].sequence->length() + keep[row], concat("keep[", row, "]"));
  }
  if (pending_ > 0) fail(ErrorCode::kBusy, "the step has calls pending; await them before commit");
  for (size_t layer = 0; layer < done_.size(); ++layer) {
    const ModelLayer& placed = model.layers()[layer];
    if (placed.attention && std::cmp_equal(placed.source, layer) && !done_[layer]) {
      fail(ErrorCode::kIncompleteStep, "layer ", layer,
           " has not been written; call attend or store before commit");
    }
    for (size_t row = 0; row < rows_.size() && !placed.attention; ++row) {
      if (keep[row] == 0 || stateTaken_[row * done_.size() + layer]) continue;
      fail(ErrorCode::kIncompleteStep, "layer ", layer, " has no next state for row ", row,
           "; write the one that state() gives before commit");
    }
  }
}

void Step::commit(const std::optional<std::vector<int>>& keep) {
  std::vector<int> counts;
  counts.reserve(rows_.size());
  for (const StepRow& row : rows_) counts.push_back(static_cast<int>(row.tokens.size()));
  if (keep) counts = *keep;
  checkComplete(counts);
  finish(counts);
}

void Step::abort() {
  if (reservation_ == nullptr) return;
  aborted_ = true;
  finish({});
}

// `keep` has the tokens to keep of each row. An abort passes none, and then this cannot fail.
void Step::finish(std::span<const int> keep) {
  strand_.drain();
  if (onEnd) std::exchange(onEnd, nullptr)();
  for (size_t row = 0; row < rows_.size(); ++row) {
    const int kept = keep.empty() ? 0 : keep[row];
    reservation_->settle(row, kept);
    rows_[row].sequence->leaveStep(kept);
  }
  reservation_.reset();
  plans_ = {};
  const std::vector<StepRow> rows = std::move(rows_);
  // If a row fails, only its own sequence is closed, and the other rows are still committed.
  std::exception_ptr failure;
  for (size_t row = 0; row < keep.size(); ++row) {
    if (keep[row] == 0) continue;
    if (auto thrown = failureOf([&] { rows[row].sequence->commit(keep[row]); })) failure = std::move(thrown);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pagewise
