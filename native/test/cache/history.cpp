#include "test/cache/history.h"

#include <cstring>

#include "cache/step.h"
#include "cache/transfer.h"
#include "test/support/failing_new.h"

namespace pagewise::test {
namespace {

constexpr int kDim = 8;
constexpr size_t kPageBytes = size_t{2} * kPageTokens * kDim * sizeof(float);
constexpr int kRecurrent = -1;
constexpr int kMostTokens = 250;

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

// Stands for all that a token's KV depends on: every token up to it, and the scope.
uint32_t digestOf(uint32_t before, Token token) { return (before * 31 + token + 1) % 1'000'003; }

struct Open {
  std::shared_ptr<Sequence> sequence;
  std::vector<Token> prompt;
  std::vector<Token> tokens;
  uint32_t scope;
  int exact;  // tokens from here on may have been moved
  bool busy = false;
};

struct Running {
  std::shared_ptr<Step> step;
  std::vector<Open*> rows;
  std::vector<std::vector<Token>> added;
};

// What a store would have of a sequence. Data is by group, and empty where the cache had none.
struct Saved {
  using Data = std::vector<std::vector<std::byte>>;

  Scope scope;
  std::vector<Key> keys;
  Data tokens;
  std::map<int, Data> checkpoints;
};

class History {
 public:
  History(std::span<const uint8_t> bytes, std::map<std::string, int>& events)
      : bytes_(bytes), events_(events) {
    const std::vector<std::vector<int>> layouts = {
        {0}, {20, 0}, {33, 1}, {0, 5, 40}, {0, kRecurrent}, {18, kRecurrent, 0}, {kRecurrent}};
    windows_ = layouts[next(layouts.size())];
    CacheOptions options{
        .layers = {}, .maxBytes = (4 + next(90)) * kPageBytes, .checkpointInterval = 5 + next(80)};
    for (const int window : windows_) {
      LayerRequest& layer = options.layers.emplace_back();
      layer.stateBytes = window == kRecurrent ? 2 * kPageBytes : 0;
      layer.attention.kv = {
          .kvHeads = 1, .keyDim = kDim, .valueDim = kDim, .keyType = KvType::kF32, .valueType = KvType::kF32};
      layer.attention.queryHeads = 1;
      layer.attention.window = std::max(0, window);
      layer.attention.rope = Rope{{0.1}};
    }
    cache_ = std::make_shared<Cache>(std::move(options));
    starves_ = next(3) == 0;
  }

  using Operation = void (History::*)();

  void run() {
    constexpr Operation kOperations[] = {
        &History::open,    &History::open,  &History::open,     &History::begin, &History::begin,
        &History::end,     &History::end,   &History::truncate, &History::fork,  &History::shift,
        &History::close,   &History::close, &History::close,    &History::close, &History::clear,
        &History::copyOut, &History::copyIn};
    while (!bytes_.empty()) {
      const Operation operation = kOperations[next(std::size(kOperations))];
      const bool starved = starves_ && next(3) == 0;
      starved ? starve(operation) : (this->*operation)();
      cache_->audit();
      for (const Open& open : open_) check(open);
    }
    const FailingNew failing(starves_ ? 0 : INT_MAX);
    closeAll();
    cache_->clear();
    require(cache_->stats().liveBytes + cache_->stats().cachedBytes == 0, "pages leaked");
    cache_->close();
  }

 private:
  // Memory runs out somewhere in an operation. That may be in this class's own records, so all that is open
  // is then closed, and later prompts show whether what stayed cached is right.
  void starve(Operation operation) {
    try {
      const FailingNew failing(nextSmall(256));
      (this->*operation)();
    } catch (const std::bad_alloc&) {
      ++events_["starved"];
    }
    if (!FailingNew::hasFailed()) return;
    cache_->audit();
    saved_ = {};
    const FailingNew failing(nextSmall(16));
    closeAll();
  }

  void closeAll() {
    transfer_.reset();
    running_.clear();
    open_.clear();
  }

  int next(size_t limit) {
    if (bytes_.empty()) return 0;
    const uint8_t byte = bytes_.front();
    bytes_ = bytes_.subspan(1);
    return static_cast<int>(byte % limit);
  }

  int nextSmall(size_t limit) {
    const int value = next(limit);
    return value >> next(5);
  }

  // From few ids, so that chance matches and repeats are common.
  void append(std::vector<Token>& tokens, int count) {
    for (uint32_t state = next(16); count > 0; --count) {
      state = state * 1664525 + 1013904223;
      tokens.push_back(static_cast<Token>(state >> 30));
    }
  }

  Open* idle() {
    if (open_.empty()) return nullptr;
    Open& open = *std::next(open_.begin(), next(open_.size()));
    return open.busy ? nullptr : &open;
  }

  void open() {
    const std::vector<Token> base = seen_[seen_.size() - 1 - next(std::min<size_t>(seen_.size(), 12))];
    const int cut = next(3) == 0 ? static_cast<int>(base.size()) : next(base.size() + 1);
    Prompt prompt{{base.begin(), base.begin() + cut}};
    append(prompt.tokens, nextSmall(128));
    if (next(2) == 0)
      prompt.tokens.insert(prompt.tokens.end(), base.begin() + cut + nextSmall(base.size() - cut + 1),
                           base.end());
    prompt.tokens.resize(std::min<size_t>(prompt.tokens.size(), kMostTokens));
    const uint32_t scope = next(8) == 0 ? 1 : 0;
    prompt.scope = Scope(scope, u'a');
    prompt.checkpoints = {next(prompt.tokens.size() + 1)};
    prompt.minRun = next(2) * 16;
    const auto sequence = next(16) == 0 ? cache_->pin({prompt.tokens, prompt.scope}) : cache_->open(prompt);
    const Reuse& reuse = sequence->reuse();
    require(prompt.minRun > 0 || reuse.shifted == 0, "shifted tokens were served unasked");
    ++events_[concat("reason ", static_cast<int>(reuse.reason))];
    const int exact = sequence->length() > reuse.reused ? reuse.reused : kAllExact;
    Open& open = open_.emplace_back(Open{sequence,
                                         prompt.tokens,
                                         {prompt.tokens.begin(), prompt.tokens.begin() + sequence->length()},
                                         scope,
                                         exact});
    if (next(4) == 0) return;
    for (const int chunk = 1 + next(64); open.tokens.size() < open.prompt.size() && start({&open}, chunk);)
      finish(false);
  }

  bool start(const std::vector<Open*>& rows, int chunk) {
    Running running{nullptr, rows, {}};
    std::vector<StepRow> wanted;
    for (Open* open : rows) {
      const std::span<const Token> rest = open->sequence->nextChunk(chunk);
      std::vector<Token>& added = running.added.emplace_back(rest.begin(), rest.end());
      if (added.empty()) append(added, 1 + chunk % 5);
      wanted.push_back({open->sequence, added});
    }
    if (!Step::fits(*cache_, wanted)) return ++events_["full"], false;
    running.step = std::make_shared<Step>(cache_, wanted);
    for (Open* open : rows) open->busy = true;
    running_.push_back(std::move(running));
    return true;
  }

  void begin() {
    std::vector<Open*> rows;
    for (int tries = 1 + next(3); tries > 0; --tries) {
      Open* open = idle();
      if (open != nullptr && std::ranges::count(rows, open) == 0) rows.push_back(open);
    }
    if (!rows.empty()) start(rows, 1 + next(40));
  }

  void end() {
    if (running_.empty()) return;
    std::swap(running_[next(running_.size())], running_.back());
    finish(next(2) == 0);
  }

  // K's last column is the token, which no turn changes. V's first is the digest.
  void finish(bool mayDrop) {
    const Running running = std::move(running_.back());
    running_.pop_back();
    std::vector<float> k;
    std::vector<float> v;
    std::vector<int> keep;
    for (size_t row = 0; row < running.rows.size(); ++row) {
      Open& open = *running.rows[row];
      const std::vector<Token>& added = running.added[row];
      keep.push_back(mayDrop ? next(added.size() + 1) : static_cast<int>(added.size()));
      uint32_t digest = open.scope;
      for (const Token token : open.tokens) digest = digestOf(digest, token);
      const uint32_t before = open.tokens.empty() ? 0 : digest;
      uint32_t after = 0;
      for (int i = 0; i < std::ssize(added); ++i) {
        digest = digestOf(digest, added[i]);
        if (i < keep.back()) after = digest;
        k.insert(k.end(), kDim, static_cast<float>(added[i]));
        // What is computed after a shift must never pass for exact.
        v.insert(v.end(), kDim, open.exact < std::ssize(open.tokens) ? -1.0F : static_cast<float>(digest));
      }
      for (int layer = 0; layer < std::ssize(windows_); ++layer) {
        if (windows_[layer] != kRecurrent) continue;
        const Step::StateView state = running.step->state(layer, static_cast<int>(row));
        require(
            state.previous == nullptr ? open.tokens.empty() : std::memcmp(state.previous, &before, 4) == 0,
            "a state is stale");
        std::memcpy(state.next, &after, 4);
      }
      open.busy = false;
    }
    for (int layer = 0; layer < std::ssize(windows_); ++layer) {
      if (windows_[layer] != kRecurrent) running.step->write(layer, {k, v});
    }
    if (mayDrop && next(3) == 0) return running.step->abort();
    running.step->commit(keep);
    for (size_t row = 0; row < running.rows.size(); ++row) {
      Open& open = *running.rows[row];
      open.tokens.insert(open.tokens.end(), running.added[row].begin(),
                         running.added[row].begin() + keep[row]);
      if (open.sequence->length() > std::ssize(open.tokens)) {
        ++events_["spliced"];
        open.exact = std::min(open.exact, static_cast<int>(open.tokens.size()));
        open.tokens.assign(open.prompt.begin(), open.prompt.begin() + open.sequence->length());
      }
      if (open.tokens.size() >= open.prompt.size() && open.tokens.size() <= kMostTokens)
        seen_.push_back(open.tokens);
    }
  }

  void truncate() {
    Open* open = idle();
    if (open == nullptr) return;
    const int wanted = static_cast<int>(open->tokens.size()) - nextSmall(open->tokens.size() + 1);
    open->tokens.resize(open->sequence->truncate(wanted));
    require(std::ssize(open->tokens) <= wanted, "truncate went too little back");
    // One that was shifted may have taken pages from the tree that were shifted from earlier on.
    if (open->exact != kAllExact) open->exact = open->sequence->contents().exactTokens;
  }

  void fork() {
    if (const Open* open = idle()) open_.emplace_back(*open).sequence = open->sequence->fork();
  }

  void shift() {
    Open* open = idle();
    if (open == nullptr) return;
    const int start = nextSmall(open->tokens.size() + 1);
    const int count = nextSmall(open->tokens.size() - start + 1);
    try {
      open->sequence->shift(start, count);
    } catch (const Error& error) {
      require(error.code() != ErrorCode::kRange, "a valid shift was refused");
      return;
    }
    if (count > 0) ++events_["shifted"];
    if (count > 0 && start + count < std::ssize(open->tokens)) open->exact = std::min(open->exact, start);
    for (std::vector<Token>* tokens : {&open->tokens, &open->prompt}) {
      const auto at = [&](int position) {
        return tokens->begin() + std::min<ptrdiff_t>(position, std::ssize(*tokens));
      };
      tokens->erase(at(start), at(start + count));
    }
    if (open->exact >= std::ssize(open->tokens)) open->exact = kAllExact;
  }

  void close() {
    if (open_.empty()) return;
    const auto open = std::next(open_.begin(), next(open_.size()));
    open->sequence->close();
    std::erase_if(running_, [&](const Running& running) {
      if (!running.step->wasAborted()) return false;
      for (Open* row : running.rows) row->busy = false;
      return true;
    });
    open_.erase(open);
  }

  void clear() {
    if (next(6) > 0) return;
    cache_->clear();
    require(cache_->stats().cachedBytes == 0, "clear left cached pages");
  }

  void copyOut() {
    const Open* open = idle();
    if (open == nullptr || open->sequence->exactKeys().empty()) return;
    const Model& model = cache_->core().model;
    saved_ = {Scope(open->scope, u'a'), open->sequence->exactKeys(), {}, {}};
    const Transfer transfer(cache_, saved_.scope, saved_.keys);
    for (int group = 0; group < model.tokenGroups(); ++group) {
      auto& bytes = saved_.tokens.emplace_back(saved_.keys.size() * Transfer::unitBytes(model, group));
      if (!transfer.exportTokens(group, 0, bytes)) bytes.clear();
    }
    for (const Checkpoint* checkpoint : transfer.checkpoints()) {
      const int position = checkpoint->position();
      for (int group = 0; group < std::ssize(model.groups()); ++group) {
        const Group& kind = model.groups()[group];
        auto& bytes = saved_.checkpoints[position].emplace_back();
        if (kind.storage == Storage::kFull) continue;
        bytes.resize(kind.storage == Storage::kState
                         ? kind.pageBytes
                         : (position - kind.firstNeeded(position)) * Transfer::unitBytes(model, group));
        require(transfer.exportCheckpoint(position, group, 0, bytes),
                "a checkpoint that is there could not be read");
      }
    }
  }

  // The transfer stays open through the operations that follow.
  void copyIn() {
    if (saved_.keys.empty()) return;
    const auto buffersOf = [](const Saved::Data& data) {
      std::vector<Transfer::Buffers> buffers;
      for (const auto& bytes : data)
        buffers.push_back(bytes.empty() ? Transfer::Buffers{} : Transfer::Buffers{bytes});
      return buffers;
    };
    transfer_.emplace(cache_, saved_.scope, saved_.keys);
    if (transfer_->importTokens({0, static_cast<int>(saved_.keys.size())}, buffersOf(saved_.tokens)))
      ++events_["imported"];
    for (const auto& [position, data] : saved_.checkpoints)
      transfer_->importCheckpoint(position, buffersOf(data), next(2) == 0);
  }

  void check(const Open& open) const {
    const auto length = static_cast<int>(open.tokens.size());
    require(open.sequence->length() == length, "a sequence has the wrong length");
    for (int layer = 0; layer < std::ssize(windows_); ++layer) {
      if (windows_[layer] == kRecurrent) continue;
      const int first = windows_[layer] == 0 ? 0 : std::max(0, length - windows_[layer] + 1);
      std::vector<float> k(size_t{kDim} * (length - first));
      std::vector<float> v(k.size());
      open.sequence->read(layer, {first, length}, k.data(), v.data());
      uint32_t digest = open.scope;
      for (int position = 0; position < length; ++position) {
        digest = digestOf(digest, open.tokens[position]);
        if (position < first) continue;
        const size_t at = size_t{kDim} * (position - first);
        require(k[at + kDim - 1] == static_cast<float>(open.tokens[position]), "a key is another token's");
        require(position >= open.exact || v[at] == static_cast<float>(digest),
                "a value is from another context");
      }
    }
  }

  std::span<const uint8_t> bytes_;
  std::map<std::string, int>& events_;
  std::vector<int> windows_;
  bool starves_;
  std::shared_ptr<Cache> cache_;
  std::list<Open> open_;
  std::vector<Running> running_;
  Saved saved_;
  std::optional<Transfer> transfer_;
  std::vector<std::vector<Token>> seen_{{}};
};

}  // namespace

void runHistory(std::span<const uint8_t> bytes, std::map<std::string, int>& events) {
  History(bytes, events).run();
}

}  // namespace pagewise::test
