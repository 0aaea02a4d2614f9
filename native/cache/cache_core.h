#pragma once

#include <list>

#include "cache/eviction/evictor.h"
#include "cache/open_sequences.h"
#include "cpu/thread_pool.h"
#include "error.h"

namespace pagewise {

// What a cache's sequences work on.
struct CacheCore {
  CacheCore(Model layers, size_t maxBytes, cpu::ThreadPool& threadPool, int threads)
      : model(std::move(layers)),
        pools(model, maxBytes),
        policy(model, pools),
        tree(model, pools, policy),
        evictor(policy, pools, tree),
        threadPool(threadPool),
        workers{&threadPool, threads} {}

  // Throws CACHE_FULL unless `bytes` more can be live.
  void checkRoom(size_t bytes, const char* what) const {
    if (evictor.canMakeRoom(bytes)) return;
    const Budget& budget = pools.budget();
    fail(ErrorCode::kCacheFull, "the cache is full: ", what, " needs ", bytes,
         " more bytes, and open sequences hold ", budget.liveBytes, " of maxBytes, ", budget.maxBytes);
  }

  const Model model;
  Pools pools;
  EvictionPolicy policy;
  PrefixTree tree;
  Evictor evictor;
  cpu::ThreadPool& threadPool;
  const Workers workers;
  OpenSequences sequences;
  std::list<PrefixTree::Anchor> transferAnchors;
  uint64_t reusedTokens = 0;
  uint64_t shiftedTokens = 0;
  uint64_t computedTokens = 0;
};

}  // namespace pagewise
