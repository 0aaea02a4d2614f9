#pragma once

#include "cache/evictor.h"
#include "cpu/thread_pool.h"
#include "error.h"

namespace pagewise {

// What a cache's sequences work on.
struct Store {
  Store(Model layers, size_t maxBytes, cpu::ThreadPool& threadPool, int threads)
      : model(std::move(layers)),
        pools(model, maxBytes),
        tree(model, pools),
        evictor(model, pools, tree),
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
  PrefixTree tree;
  Evictor evictor;
  cpu::ThreadPool& threadPool;
  const Workers workers;
};

}  // namespace pagewise
