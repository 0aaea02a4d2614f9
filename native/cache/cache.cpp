#include "cache/cache.h"

#include <utility>

#include "cache/sequence.h"
#include "cpu/cpu_limit.h"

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
  core_ = std::make_unique<CacheCore>(Model(std::move(options.layers), cpu::findIsa(options.isa)),
                                      options.maxBytes, pool,
                                      options.threads > 0 ? options.threads : cpu::defaultThreads());
  checkpointInterval_ =
      core_->model.needsCheckpoints() ? std::clamp(options.checkpointInterval, 1, kMaxTokens) : 0;
}

CacheCore& Cache::core() const {
  if (isClosed()) fail(ErrorCode::kClosed, "the cache is closed");
  return *core_;
}

std::shared_ptr<Sequence> Cache::open(Prompt prompt) {
  std::shared_ptr<Sequence> sequence = start(std::move(prompt), Purpose::kTurn);
  core_->reusedTokens += sequence->reuse().reused;
  core_->shiftedTokens += sequence->length() - sequence->reuse().reused;
  sequence->spliceDueRuns();
  return sequence;
}

std::shared_ptr<Sequence> Cache::pin(Prompt prompt) { return start(std::move(prompt), Purpose::kPin); }

std::shared_ptr<Sequence> Cache::openGuess(Prompt prompt) {
  return start(std::move(prompt), Purpose::kGuess);
}

int Cache::resumable(Prompt prompt) {
  checkAndSort(prompt);
  const TokenView text{prompt.tokens, prompt.media, core().model.seesAheadInMedia()};
  const PrefixTree::Anchor root = core_->tree.root(prompt.scope);
  return Lookup(*core_, text, match(root, text), std::max(0, text.size() - 1)).length();
}

std::vector<Key> Cache::keysOf(Prompt prompt) const {
  checkAndSort(prompt);
  return TokenView{prompt.tokens, prompt.media, core().model.seesAheadInMedia()}.exactKeys();
}

// Also lets the prompt resume where an open sequence ends, which the tree alone may not allow yet.
Match Cache::match(const PrefixTree::Anchor& root, const TokenView& prompt) {
  Match match = PrefixTree::match({root.get()}, prompt);
  bool shared = false;
  for (const Node* node : match.path) {
    if (node->users == 0) continue;
    core_->sequences.visitNear(*node, prompt.pageFrom(node->end()), [&](Sequence& sequence) {
      sequence.shareEnd(prompt);
      shared = true;
    });
  }
  return shared ? PrefixTree::match(std::move(match.path), prompt) : match;
}

std::shared_ptr<Sequence> Cache::start(Prompt prompt, Purpose purpose) {
  CacheCore& core = this->core();
  checkAndSort(prompt);
  const TokenView text{prompt.tokens, prompt.media, core.model.seesAheadInMedia()};
  const int limit = std::max(0, text.size() - (purpose == Purpose::kPin ? 0 : 1));
  const bool shifts = prompt.minRun > 0 && core.model.shiftRefusal().empty();

  const PrefixTree::Anchor root = core.tree.root(prompt.scope);
  Lookup lookup(core, text, match(root, text), limit);
  if (shifts) lookup.allowShifted();

  CheckpointPlan plan(checkpointInterval_);
  for (const int position : prompt.checkpoints) plan.add(text, position);
  const int nearEnd = std::max(0, text.size() - kTokensRewrittenAtEnd);
  plan.add(text, std::min(lookup.matched(), limit));
  plan.add(text, nearEnd);

  Reuse reuse = lookup.reuse();
  std::vector<Splice> splices;
  if (shifts)
    splices = findSplices(core, *root.get(), text, {std::min(lookup.matched(), limit), limit}, prompt.minRun);
  for (const Splice& splice : splices) reuse.shifted += splice.span.end - splice.span.begin;
  if (prompt.minRun > 0) reuse.shiftRefused = core.model.shiftRefusal();

  TreeCursor cursor(core, {core.tree, lookup.anchor()});
  try {
    Turn turn = core.policy.opened({
        .prompt = text,
        .marks = prompt.checkpoints,
        .lastPage = lookup.lastMatchedPage(),
        .matched = std::min(lookup.matched(), limit),
        .diverges = lookup.diverges(),
        .resumedAt = lookup.length(),
        .resumedFrom = lookup.checkpoint(),
        .planned = plan.positionsAfter(text, lookup.length()),
        .nearEnd = nearEnd,
        .checkpointInterval = checkpointInterval_,
        .shifts = shifts,
        .purpose = purpose,
    });
    PrefixTree::tryFirst(lookup.lastMatchedPage());
    std::vector<Token> tokens(prompt.tokens.begin(), prompt.tokens.begin() + lookup.length());
    SequenceData contents{
        .tokens = std::move(tokens),
        .length = lookup.length(),
        .exactTokens = lookup.exactTokens(),
        .prompt = std::move(prompt.tokens),
        .media = std::move(prompt.media),
        .plan = std::move(plan),
        .splices = std::move(splices),
        .turn = std::move(turn),
        .cursor = std::move(cursor),
        .pages = lookup.take(),
    };
    return std::make_shared<Sequence>(shared_from_this(), std::move(contents), std::move(reuse));
  } catch (...) {
    core.policy.failedToOpen(lookup.lastMatchedPage());
    throw;
  }
}

Stats Cache::stats() const {
  const Budget& budget = core().pools.budget();
  return {
      .maxBytes = budget.maxBytes,
      .liveBytes = budget.liveBytes,
      .cachedBytes = budget.usedBytes - budget.liveBytes,
      .peakBytes = budget.peakBytes,
      .evictedBytes = core_->evictor.evictedBytes(),
      .reusedTokens = core_->reusedTokens,
      .shiftedTokens = core_->shiftedTokens,
      .computedTokens = core_->computedTokens,
      .sequences = core_->sequences.entries().size(),
      .checkpoints = core_->tree.checkpoints().size(),
  };
}

void Cache::clear() {
  core().tree.clear();
  core_->pools.discardFree();
}

void Cache::close() {
  if (isClosed()) return;
  for (const auto& open = core_->sequences.entries(); !open.empty();) open.begin()->second->close();
  core_->transferAnchors.clear();
  // A state's buffer that JavaScript has transferred keeps the pool's mapping alive. Clearing first gives the
  // memory back even then.
  clear();
  core_.reset();
}

}  // namespace pagewise
