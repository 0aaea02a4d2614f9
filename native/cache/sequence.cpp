#include "cache/sequence.h"

#include "attention/kv_rows.h"
#include "cache/step.h"

namespace pagewise {
namespace {

void eraseTokens(std::vector<Token>& tokens, Span span) {
  const auto at = [&](int position) {
    return tokens.begin() + std::min<ptrdiff_t>(position, std::ssize(tokens));
  };
  tokens.erase(at(span.begin), at(span.end));
}

}  // namespace

Sequence::Sequence(std::shared_ptr<Cache> cache, SequenceData contents, Reuse reuse)
    : cache_(std::move(cache)),
      contents_(std::make_unique<SequenceData>(std::move(contents))),
      reuse_(std::move(reuse)),
      listedAt_(cache_->core().sequences.add(*this, end())) {}

const SequenceData& Sequence::contents() const {
  if (contents_ == nullptr)
    fail(ErrorCode::kClosed, cache_->isClosed() ? "the cache" : "the sequence", " is closed");
  return *contents_;
}

SequenceData& Sequence::idleContents() const {
  contents();
  if (step_ != nullptr) fail(ErrorCode::kBusy, "the sequence is in a step; commit or abort that first");
  return *contents_;
}

TokenView Sequence::text() const {
  const SequenceData& own = contents();
  return {std::span(own.tokens).first(own.length), own.media, model().seesAheadInMedia(), own.exactTokens};
}

TokenView Sequence::promptText() const {
  return {contents().prompt, contents().media, model().seesAheadInMedia()};
}

OpenSequences::End Sequence::end() const {
  return {contents_->cursor.anchor(), text().tail(contents_->length)};
}

std::span<const Token> Sequence::nextChunk(int most) const {
  const SequenceData& own = contents();
  const TokenView prompt = promptText();
  if (own.length >= prompt.size()) return {};
  int end =
      std::min(own.length + std::min(most, prompt.size() - own.length), own.plan.after(prompt, own.length));
  for (const Splice& splice : own.splices) {
    if (splice.span.begin > own.length) end = std::min(end, splice.span.begin);
  }
  if (const Media* span = prompt.endsMatter ? prompt.spanSplitBy(end) : nullptr) {
    end = span->begin > own.length ? span->begin : span->end;
  }
  return prompt.tokens.subspan(own.length, end - own.length);
}

std::shared_ptr<Sequence> Sequence::fork() const {
  return std::make_shared<Sequence>(cache_, idleContents(), reuse_);
}

int Sequence::truncate(int length) {
  SequenceData& own = idleContents();
  if (length < 0 || length > own.length) {
    fail(ErrorCode::kRange, "length must be from 0 to the sequence's length, ", own.length, ", got ", length);
  }
  if (length == own.length) return length;
  CacheCore& core = cache_->core();
  own.cursor.publishTail(text(), own.pages);
  const Match match{own.cursor.path()};
  own.exactTokens = std::min(own.exactTokens, match.exactTokens());
  const TokenView before = text();
  const ResumeRule rule(core.model, core.pools, match, before, &own.pages);
  const ResumeRule::Point point = rule.latest(length);
  own.pages = rule.take(point);
  own.exactTokens = point.exactTokens(own.exactTokens);
  cutTo(point.length);
  return point.length;
}

void Sequence::rewindTo(int length) {
  SequenceData& own = *contents_;
  cache_->core().policy.rewound(own.turn, *own.cursor.anchor(), length);
  own.cursor.rewindTo(length);
}

void Sequence::cutTo(int length) {
  SequenceData& own = *contents_;
  own.tokens.resize(length);
  own.length = length;
  if (own.exactTokens >= length) own.exactTokens = kAllExact;
  rewindTo(length);
  cache_->core().sequences.move(listedAt_, end());
}

template <class Change>
void Sequence::closingOnFailure(const Change& change) {
  try {
    change();
  } catch (...) {
    if (contents_ != nullptr) rewindTo(0);
    drop();
    throw;
  }
}

void Sequence::drop() {
  if (contents_ == nullptr) return;
  lengthAtClose_ = contents_->length;
  contents_.reset();
  cache_->core().sequences.remove(listedAt_);
}

void Sequence::shift(int start, int count) {
  SequenceData& own = idleContents();
  CacheCore& core = cache_->core();
  if (!core.model.shiftRefusal().empty())
    fail(ErrorCode::kUnsupported, "cannot shift: ", core.model.shiftRefusal());
  if (start < 0 || count < 0 || start > own.length || count > own.length - start) {
    fail(ErrorCode::kRange, "start + count must be at most the sequence's length, ", own.length, ", got ",
         start, " + ", count);
  }
  if (count == 0) return;
  const Span dropped{start, start + count};
  for (const int edge : {dropped.begin, dropped.end}) {
    if (const Media* span = text().spanSplitBy(edge)) {
      fail(ErrorCode::kRange, "start and count must not split the media span ", span->begin, " to ",
           span->end, ", got ", start, " and ", count);
    }
  }
  const int moved = own.length - dropped.end;
  const Move move{dropped.end, start, moved, KvShifter::mustConsume(core, moved)};
  for (int group = 0; group < core.model.tokenGroups() && move.end() > 0; ++group) {
    const Group& kind = core.model.groups()[group];
    const int needed = kind.firstNeeded(move.end());
    if (own.pages[group].holds(needed < start ? needed : needed + count)) continue;
    fail(ErrorCode::kWindowEvicted, "the shift would bring token ", needed < start ? needed : needed + count,
         " back into the window of layer ", kind.layers.front(), ", which has released it");
  }

  CheckpointPlan plan = own.plan.without(dropped);
  if (move.count > 0) {
    KvShifter shifter(core, own.pages, own.pages, move);
    core.checkRoom(shifter.bytesNeeded(), "the shift");
    // The old tokens may be evicted as the new ones need room.
    rewindTo(start);
    closingOnFailure([&] { shifter.run(); });
    own.exactTokens = std::min(own.exactTokens, start);
  } else {
    for (PageTable& table : own.pages) table.cutAt(pagesFor(start));
  }
  std::erase_if(own.media,
                [&](const Media& span) { return span.end > dropped.begin && span.begin < dropped.end; });
  for (Media& span : own.media) {
    if (span.begin >= dropped.end) span.begin -= count, span.end -= count;
  }
  eraseTokens(own.tokens, dropped);
  eraseTokens(own.prompt, dropped);
  own.plan = std::move(plan);
  own.splices.clear();
  if (move.count == 0) cutTo(start);
  own.length = move.end();
  closingOnFailure([&] { grow(own.length); });
}

void Sequence::checkRead(int layer, Span range) const {
  const SequenceData& own = contents();
  model().attention(layer);
  if (range.begin < 0 || range.begin > range.end || range.end > own.length) {
    fail(ErrorCode::kRange, "start and end must be in order and at most the sequence's length, ", own.length,
         ", got ", range.begin, " and ", range.end);
  }
  if (range.begin < range.end && !own.pages[model().layers()[layer].group].holds(range.begin)) {
    fail(ErrorCode::kWindowEvicted, "layer ", layer, " has released token ", range.begin,
         ", which left its window");
  }
}

void Sequence::read(int layer, Span range, float* k, float* v) const {
  checkRead(layer, range);
  const ModelLayer& placed = model().layers()[layer];
  readRows(model().attention(layer), cache_->core().pools[placed.group].layerPages(placed),
           {contents().pages[placed.group].data(), range.begin, range.end - range.begin}, k, v);
}

void Sequence::close() {
  if (contents_ == nullptr) return;
  // Aborting the step may drop the last reference to this sequence.
  const std::shared_ptr<Sequence> self = weak_from_this().lock();
  if (step_ != nullptr) step_->abort();
  SequenceData& own = *contents_;
  // Closing must not throw. If memory runs out here, fewer of its tokens stay cached.
  ignoringFailure([&] {
    closingOnFailure([&] {
      own.cursor.refill(own.pages);
      own.cursor.publishTail(text(), own.pages);
      checkpoint(own.length);
      cache_->core().policy.closed(own.turn, text(), *own.cursor.anchor(), own.cursor.tail());
    });
  });
  drop();
}

void Sequence::enterStep(Step& step, std::span<const Token> tokens) {
  contents_->tokens.insert(contents_->tokens.end(), tokens.begin(), tokens.end());
  step_ = &step;
}

void Sequence::leaveStep(int count) {
  contents_->tokens.resize(contents_->length + count);
  step_ = nullptr;
}

void Sequence::commit(int count) {
  cache_->core().computedTokens += count;
  closingOnFailure([&] { grow(contents_->length + count); });
  spliceDueRuns();
}

// Adds the tokens up to `length`, whose pages are written, to the tree. Then releases the pages that have
// left a window.
void Sequence::grow(int length) {
  SequenceData& own = *contents_;
  const Model& model = this->model();
  const int before = std::exchange(own.length, length);
  own.cursor.advance(text(), own.pages);
  cache_->core().sequences.move(listedAt_, end());
  own.cursor.publishTail(text(), own.pages);
  const TokenView prompt = promptText();
  for (int stop = own.plan.after(prompt, before); stop <= length; stop = own.plan.after(prompt, stop)) {
    // If the step ran past a planned checkpoint, the recurrent state at that position is gone, so the
    // checkpoint is taken at the step's end.
    checkpoint(model.hasState() ? length : stop);
  }
  for (int group = 0; group < model.tokenGroups(); ++group) {
    own.pages[group].releaseBefore(model.groups()[group].firstNeeded(length) / kPageTokens);
  }
}

void Sequence::checkpoint(int length) {
  SequenceData& own = *contents_;
  if (Checkpoint* taken = own.cursor.checkpoint(text(), own.pages, length))
    cache_->core().policy.reached(own.turn, *taken);
}

void Sequence::spliceDueRuns() {
  SequenceData& own = *contents_;
  while (!own.splices.empty() && own.splices.front().span.begin <= own.length) {
    const Splice splice = std::move(own.splices.front());
    own.splices.erase(own.splices.begin());
    if (own.length >= splice.span.end ||
        !std::equal(own.tokens.begin(), own.tokens.end(), own.prompt.begin()) ||
        promptText().spanSplitBy(own.length) != nullptr) {
      continue;
    }
    closingOnFailure([&] { applySplice(splice); });
  }
}

void Sequence::applySplice(const Splice& splice) {
  SequenceData& own = *contents_;
  const TokenView prompt = promptText();
  for (Splicer splicer(cache_->core(), splice, prompt, own.plan, own.pages, own.length); !splicer.isDone();) {
    const int end = splicer.advance();
    if (end == own.length) break;
    cache_->core().shiftedTokens += end - own.length;
    own.exactTokens = std::min(own.exactTokens, own.length);
    own.tokens.insert(own.tokens.end(), own.prompt.begin() + own.length, own.prompt.begin() + end);
    grow(end);
    if (!splicer.isDone()) checkpoint(end);
  }
}

void Sequence::shareEnd(const TokenView& prompt) {
  SequenceData& own = *contents_;
  own.cursor.publishTail(text(), own.pages);
  if (own.length <= prompt.size() && prompt.tail(own.length) == text().tail(own.length))
    checkpoint(own.length);
}

}  // namespace pagewise
