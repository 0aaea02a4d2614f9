#pragma once

#include "binding/addon.h"
#include "binding/state_views.h"
#include "cache/cache.h"
#include "cache/step.h"
#include "cpu/task_recorder.h"

namespace pagewise::binding {

// Tells V8 of the cache's memory, so that a forgotten cache is collected soon.
class HeldCache {
 public:
  HeldCache(Napi::Env env, std::shared_ptr<Cache> cache) : cache(std::move(cache)), env_(env) {}
  HeldCache(HeldCache&&) = default;
  ~HeldCache() { report(0); }

  void reportMemory() {
    report(cache->isClosed() ? 0 : static_cast<int64_t>(cache->core().pools.budget().residentBytes));
  }

  std::shared_ptr<Cache> cache;

 private:
  void report(int64_t bytes) {
    int64_t total = 0;
    if (bytes != reported_)
      napi_adjust_external_memory(env_, bytes - std::exchange(reported_, bytes), &total);
  }

  Napi::Env env_;
  int64_t reported_ = 0;
};

struct HeldStep {
  std::shared_ptr<Step> step;
  std::shared_ptr<StateViews> views = nullptr;
  // The benchmark's model of many threads sets these. The recorder then runs the synchronous calls, as
  // planned for `recordedThreads`.
  std::shared_ptr<cpu::TaskRecorder> recorder = nullptr;
  int recordedThreads = 0;
};

using SequenceHandle = Handle<std::shared_ptr<Sequence>>;

inline HeldCache& heldCache(Call call) { return Handle<HeldCache>::unwrap(call[0]); }
inline Cache& cacheOf(Call call) { return *heldCache(call).cache; }
inline HeldStep& heldStep(Call call) { return Handle<HeldStep>::unwrap(call[0]); }
inline Step& stepOf(Call call) { return *heldStep(call).step; }

Prompt toPrompt(const Napi::Value& value);

}  // namespace pagewise::binding
