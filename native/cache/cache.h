#pragma once

#include <memory>
#include <optional>

#include "cache/lookup.h"

namespace pagewise {

class Sequence;

struct CacheOptions {
  std::vector<LayerRequest> layers;
  size_t maxBytes = size_t{1} << 30;
  int threads = 0;  // 0 for cpu::defaultThreads()
  std::string isa = {};
  int checkpointInterval = 1024;
  cpu::ThreadPool* threadPool = nullptr;  // null for the process's
};

struct Prompt {
  std::vector<Token> tokens;
  Scope scope = {};
  std::vector<int> checkpoints = {};
  std::vector<Media> media = {};
  int minRun = 0;  // the shortest run worth splicing, or 0 for no shifting
};

struct Stats {
  size_t maxBytes;
  size_t liveBytes;
  size_t cachedBytes;
  size_t peakBytes;
  size_t evictedBytes;
  uint64_t reusedTokens;
  uint64_t shiftedTokens;
  uint64_t computedTokens;
  size_t sequences;
  size_t checkpoints;
};

// A cache, its sequences and its steps belong to one thread. Make it with make_shared.
class Cache : public std::enable_shared_from_this<Cache> {
 public:
  explicit Cache(CacheOptions options);

  std::shared_ptr<Sequence> open(Prompt prompt);
  // Like `open`, but may take the prompt's last token too, and does not count as reuse.
  std::shared_ptr<Sequence> pin(Prompt prompt);
  // Like `open`, for a prompt that has not come yet. It counts neither as reuse nor as a turn.
  std::shared_ptr<Sequence> openGuess(Prompt prompt);
  // How many exact tokens `open` would reuse.
  int resumable(Prompt prompt);
  std::vector<Key> keysOf(Prompt prompt) const;

  Stats stats() const;
  // Throws AUDIT_FAILED unless every page and reference adds up.
  void audit() const;
  void clear();
  void close();

  bool isClosed() const { return core_ == nullptr; }
  // Throws CLOSED once the cache is.
  CacheCore& core() const;

 private:
  std::shared_ptr<Sequence> start(Prompt prompt, Purpose purpose);
  Match match(const PrefixTree::Anchor& root, const TokenView& prompt);

  std::unique_ptr<CacheCore> core_;
  int checkpointInterval_;
};

}  // namespace pagewise
