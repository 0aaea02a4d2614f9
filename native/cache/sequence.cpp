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

Sequence::Sequence(std::shared_ptr<Cache> cache, Contents contents, Reuse reuse)
    : cache_(std::move(cache)),
      contents_(std::make_unique<Contents>(std::move(contents))),
      reuse_(std::move(reuse)),
      listedAt_(cache_->sequences_.insert(cache_->sequences_.end(), this)) {}

const Contents& Sequence::contents() const {
  if (contents_ == nullptr)
    fail(ErrorCode::kClosed, cache_->isClosed() ? "the cache" : "the sequence", " is closed");
  return *contents_;
}

Contents& Sequence::idleContents() const {
  contents();
  if (step_ != nullptr) fail(ErrorCode::kBusy, "the sequence is in a step; commit or abort that first");
  return *contents_;
}

Text Sequence::text() const {
  const Contents& own = contents();
  return {std::span(own.tokens).first(own.length), own.media, model().seesAheadInMedia(), own.exactTokens};
}

Text Sequence::promptText() const {
  return {contents().prompt, contents().media, model().seesAheadInMedia()};
}

std::span<const Token> Sequence::nextChunk(int most) const {
  const Contents& own = contents();
  const Text prompt = promptText();
  if (own.length >= prompt.size()) return {};
  int end = std::min(own.length + std::min(most, prompt.size() - own.length),
                     own.plan.after(prompt, own.length).position);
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
  Contents& own = idleContents();
  if (length < 0 || length > own.length) {
    fail(ErrorCode::kRange, "length must be from 0 to the sequence's length, ", own.length, ", got ", length);
  }
  if (length == own.length) return length;
  Store& store = cache_->store();
  own.trail.publishTail(text(), own.pages);
  const Match match{own.trail.path()};
  own.exactTokens = std::min(own.exactTokens, match.exactTokens());
  const Text before = text();
  const Resumer resumer(store.model, store.pools, match, before, &own.pages);
  const Resumer::Point point = resumer.latest(length);
  own.pages = resumer.take(point);
  own.exactTokens = point.exactTokens(own.exactTokens);
  cutTo(point.length);
  return point.length;
}

void Sequence::cutTo(int length) {
  Contents& own = *contents_;
  own.tokens.resize(length);
  own.length = length;
  if (own.exactTokens >= length) own.exactTokens = kAllExact;
  own.trail.rewindTo(length);
}

template <class Change>
void Sequence::closingOnFailure(const Change& change) {
  try {
    change();
  } catch (...) {
    drop();
    throw;
  }
}

void Sequence::drop() {
  if (contents_ == nullptr) return;
  lengthAtClose_ = contents_->length;
  contents_.reset();
  cache_->sequences_.erase(listedAt_);
}

void Sequence::shift(int start, int count) {
  Contents& own = idleContents();
  Store& store = cache_->store();
  if (!store.model.shiftRefusal().empty())
    fail(ErrorCode::kUnsupported, "cannot shift: ", store.model.shiftRefusal());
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
  const Move move{dropped.end, start, moved, KeyMover::mustConsume(store, moved)};
  for (int group = 0; group < store.model.tokenGroups() && move.end() > 0; ++group) {
    const Group& kind = store.model.groups()[group];
    const int needed = kind.firstNeeded(move.end());
    if (own.pages[group].holds(needed < start ? needed : needed + count)) continue;
    fail(ErrorCode::kWindowEvicted, "the shift would bring token ", needed < start ? needed : needed + count,
         " back into the window of layer ", kind.layers.front(), ", which has released it");
  }

  CheckpointPlan plan = own.plan.without(dropped);
  if (move.count > 0) {
    KeyMover mover(store, own.pages, own.pages, move);
    store.checkRoom(mover.bytesNeeded(), "the shift");
    // The old tokens may be evicted as the new ones need room.
    own.trail.rewindTo(start);
    closingOnFailure([&] { mover.run(); });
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
  const Contents& own = contents();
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
  readRows(model().attention(layer), cache_->store().pools[placed.group].layerPages(placed),
           {contents().pages[placed.group].data(), range.begin, range.end - range.begin}, k, v);
}

void Sequence::close() {
  if (contents_ == nullptr) return;
  // The step may be this sequence's last owner.
  const std::shared_ptr<Sequence> self = weak_from_this().lock();
  if (step_ != nullptr) step_->abort();
  Contents& own = *contents_;
  // Without memory, less stays cached.
  ignoringFailure([&] {
    own.trail.refill(own.pages);
    own.trail.publishTail(text(), own.pages);
    own.trail.checkpoint(text(), own.pages, own.length, Purpose::kEnd);
  });
  drop();
}

void Sequence::commit(int count) {
  cache_->computedTokens_ += count;
  closingOnFailure([&] { grow(contents_->length + count); });
  spliceDueRuns();
}

// The tokens and pages up to `length` are there. Publishes them, and releases what the windows have left.
void Sequence::grow(int length) {
  Contents& own = *contents_;
  const Model& model = this->model();
  const int before = std::exchange(own.length, length);
  own.trail.advance(text(), own.pages);
  own.trail.publishTail(text(), own.pages);
  const Text prompt = promptText();
  for (auto stop = own.plan.after(prompt, before); stop.position <= length;
       stop = own.plan.after(prompt, stop.position)) {
    // If the step ran past a stop, the state there is gone and the present one is the nearest.
    own.trail.checkpoint(text(), own.pages, model.hasState() ? length : stop.position, stop.purpose);
  }
  for (int group = 0; group < model.tokenGroups(); ++group) {
    own.pages[group].releaseBefore(model.groups()[group].firstNeeded(length) / kPageTokens);
  }
}

void Sequence::spliceDueRuns() {
  Contents& own = *contents_;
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
  Contents& own = *contents_;
  const Text prompt = promptText();
  for (Splicer splicer(cache_->store(), splice, prompt, own.plan, own.pages, own.length);
       !splicer.isDone();) {
    const int end = splicer.advance();
    if (end == own.length) break;
    cache_->shiftedTokens_ += end - own.length;
    own.exactTokens = std::min(own.exactTokens, own.length);
    own.tokens.insert(own.tokens.end(), own.prompt.begin() + own.length, own.prompt.begin() + end);
    grow(end);
    if (!splicer.isDone()) own.trail.checkpoint(text(), own.pages, end, Purpose::kInterval);
  }
}

bool Sequence::shareEnd(const Match& match, const Text& prompt) {
  Contents& own = *contents_;
  const Node* anchor = own.trail.anchor();
  if (anchor->depth >= std::ssize(match.path) || match.path[anchor->depth] != anchor) return false;
  own.trail.publishTail(text(), own.pages);
  if (own.length <= prompt.size() && prompt.tail(own.length) == text().tail(own.length)) {
    own.trail.checkpoint(text(), own.pages, own.length, Purpose::kBranch);
  }
  return true;
}

}  // namespace pagewise
