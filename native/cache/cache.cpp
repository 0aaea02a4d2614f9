#include "cache/cache.h"

#include <utility>

#include "cache/sequence.h"

namespace pagewise {
namespace {

// Chat templates often rewrite a prompt's last few tokens, which open the reply.
constexpr int kTokensRewrittenAtEnd = 8;

void checkAndSort(Prompt& prompt) {
  const size_t size = prompt.tokens.size();
  if (size > kMaxTokens)
    fail(ErrorCode::kRange, "prompt must have at most ", kMaxTokens, " tokens, got ", size);
  for (size_t i = 0; i < prompt.checkpoints.size(); ++i) {
    if (prompt.checkpoints[i] >= 0 && std::cmp_less_equal(prompt.checkpoints[i], size)) continue;
    fail(ErrorCode::kRange, "checkpoints[", i, "] must be from 0 to the prompt's length, ", size, ", got ",
         prompt.checkpoints[i]);
  }
  for (size_t i = 0; i < prompt.media.size(); ++i) {
    Media& span = prompt.media[i];
    if (span.begin < 0 || span.begin >= span.end || std::cmp_greater(span.end, size)) {
      fail(ErrorCode::kRange, "media[", i, "] must have start < end <= the prompt's length, ", size, ", got ",
           span.begin, " to ", span.end);
    }
    span.firstToken = prompt.tokens[span.begin];
  }
  std::ranges::sort(prompt.media, {}, &Span::begin);
  for (size_t i = 1; i < prompt.media.size(); ++i) {
    const Media& before = prompt.media[i - 1];
    if (prompt.media[i].begin >= before.end) continue;
    fail(ErrorCode::kRange, "media must not overlap, got ", before.begin, " to ", before.end, " and ",
         prompt.media[i].begin, " to ", prompt.media[i].end);
  }
}

}  // namespace

Cache::Cache(CacheOptions options) {
  cpu::ThreadPool& pool = options.threadPool != nullptr ? *options.threadPool : cpu::ThreadPool::shared();
  store_ =
      std::make_unique<Store>(Model(std::move(options.layers), cpu::findIsa(options.isa)), options.maxBytes,
                              pool, options.threads > 0 ? options.threads : pool.size());
  checkpointInterval_ =
      store_->model.needsCheckpoints() ? std::clamp(options.checkpointInterval, 1, kMaxTokens) : 0;
}

Store& Cache::store() const {
  if (isClosed()) fail(ErrorCode::kClosed, "the cache is closed");
  return *store_;
}

std::shared_ptr<Sequence> Cache::open(Prompt prompt) {
  std::shared_ptr<Sequence> sequence = start(std::move(prompt), 1);
  reusedTokens_ += sequence->reuse().reused;
  shiftedTokens_ += sequence->length() - sequence->reuse().reused;
  sequence->spliceDueRuns();
  return sequence;
}

std::shared_ptr<Sequence> Cache::pin(Prompt prompt) { return start(std::move(prompt), 0); }

int Cache::resumable(Prompt prompt) {
  checkAndSort(prompt);
  const Text text{prompt.tokens, prompt.media, store().model.seesAheadInMedia()};
  const PrefixTree::Anchor root = store_->tree.root(prompt.scope);
  return Lookup(*store_, text, match(root, text), std::max(0, text.size() - 1)).length();
}

std::vector<Key> Cache::keysOf(Prompt prompt) const {
  checkAndSort(prompt);
  return Text{prompt.tokens, prompt.media, store().model.seesAheadInMedia()}.exactKeys();
}

Match Cache::match(const PrefixTree::Anchor& root, const Text& prompt) {
  Match match = PrefixTree::match({root.get()}, prompt);
  bool shared = false;
  for (Sequence* sequence : sequences_) shared |= sequence->shareEnd(match, prompt);
  return shared ? PrefixTree::match(std::move(match.path), prompt) : match;
}

std::shared_ptr<Sequence> Cache::start(Prompt prompt, int spareTokens) {
  Store& store = this->store();
  checkAndSort(prompt);
  const Text text{prompt.tokens, prompt.media, store.model.seesAheadInMedia()};
  const int limit = std::max(0, text.size() - spareTokens);
  const bool shifts = prompt.minRun > 0 && store.model.shiftRefusal().empty();

  store.tree.tick();
  const PrefixTree::Anchor root = store.tree.root(prompt.scope);
  Lookup lookup(store, text, match(root, text), limit);
  if (shifts) lookup.allowShifted();

  CheckpointPlan plan(checkpointInterval_);
  for (const int position : prompt.checkpoints) plan.add(text, position, Purpose::kMarked);
  plan.add(text, std::min(lookup.matched(), limit), Purpose::kBranch);
  plan.add(text, std::max(0, text.size() - kTokensRewrittenAtEnd), Purpose::kBranch);

  Reuse reuse = lookup.reuse();
  std::vector<Splice> splices;
  if (shifts)
    splices =
        findSplices(store, *root.get(), text, {std::min(lookup.matched(), limit), limit}, prompt.minRun);
  for (const Splice& splice : splices) reuse.shifted += splice.span.end - splice.span.begin;
  if (prompt.minRun > 0) reuse.shiftRefused = store.model.shiftRefusal();

  Trail trail(store, {store.tree, lookup.anchor()});
  trail.setProtection(lookup.recordUse(prompt.checkpoints), lookup.matched());
  std::vector<Token> tokens(prompt.tokens.begin(), prompt.tokens.begin() + lookup.length());
  Contents contents{
      .tokens = std::move(tokens),
      .length = lookup.length(),
      .exactTokens = lookup.exactTokens(),
      .prompt = std::move(prompt.tokens),
      .media = std::move(prompt.media),
      .plan = std::move(plan),
      .splices = std::move(splices),
      .trail = std::move(trail),
      .pages = lookup.take(),
  };
  return std::make_shared<Sequence>(shared_from_this(), std::move(contents), std::move(reuse));
}

Stats Cache::stats() const {
  const Budget& budget = store().pools.budget();
  return {
      .maxBytes = budget.maxBytes,
      .liveBytes = budget.liveBytes,
      .cachedBytes = budget.usedBytes - budget.liveBytes,
      .peakBytes = budget.peakBytes,
      .evictedBytes = store_->evictor.evictedBytes(),
      .reusedTokens = reusedTokens_,
      .shiftedTokens = shiftedTokens_,
      .computedTokens = computedTokens_,
      .sequences = sequences_.size(),
      .checkpoints = store_->tree.checkpoints().size(),
  };
}

void Cache::clear() {
  store().tree.clear();
  store_->pools.discardFree();
}

void Cache::close() {
  if (isClosed()) return;
  while (!sequences_.empty()) sequences_.front()->close();
  anchors_.clear();
  // A view of a state that escaped detaching may keep the address space, but not the memory.
  clear();
  store_.reset();
}

}  // namespace pagewise
