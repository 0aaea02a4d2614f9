#include <doctest/doctest.h>

#include <deque>
#include <future>

#include "cache/step.h"
#include "test/support/options.h"
#include "test/support/tensors.h"

namespace pagewise::test {
namespace {

constexpr int kTrunkTokens = 300;
constexpr int kNewTokens = 5;

// A step on a fork of the trunk, whose two layers run on the pool while its owner goes on.
class RunningStep {
 public:
  RunningStep(const std::shared_ptr<Cache>& cache, Sequence& trunk, const Tensors& tensors, Token token)
      : step_(cache, {{trunk.fork(), std::vector<Token>(kNewTokens, token)}}) {
    for (int layer = 0; layer < 2; ++layer) {
      outs_[layer].resize(tensors.q.size());
      auto done = std::make_shared<std::promise<void>>();
      finished_[layer] = done->get_future();
      step_.attendLater(layer, {tensors.q, outs_[layer]}, {tensors.k, tensors.v},
                        [done](const std::exception_ptr& failure) {
                          failure ? done->set_exception(failure) : done->set_value();
                        });
    }
  }

  // Before the outputs go.
  ~RunningStep() { step_.abort(); }

  Floats commit() {
    for (int layer = 0; layer < 2; ++layer) {
      finished_[layer].get();
      step_.retire(layer, false);
    }
    step_.commit();
    outs_[0].insert(outs_[0].end(), outs_[1].begin(), outs_[1].end());
    return outs_[0];
  }

 private:
  Step step_;
  Floats outs_[2];
  std::future<void> finished_[2];
};

// Keeps four steps in flight on shared pages, aborts some, and evicts meanwhile. Returns how many had the
// bits of a step that ran alone.
int runOverlappingSteps(cpu::ThreadPool* pool, int rounds) {
  const LayerSpec full = specOf({8, 2, 32, 32}, KvType::kF16, KvType::kQ8_0);
  LayerSpec window = specOf({8, 2, 32, 32}, KvType::kQ4_0, KvType::kBf16);
  window.window = 200;
  const auto cache = std::make_shared<Cache>(CacheOptions{.layers = {{full}, {window}},
                                                          .maxBytes = 180'000,
                                                          .threads = pool == nullptr ? 0 : pool->size(),
                                                          .isa = std::string(options().isas.front()->name),
                                                          .threadPool = pool});
  const Tensors context = randomTensors(full, kTrunkTokens, 1);
  const Tensors tensors = randomTensors(full, kNewTokens, 2);
  const std::shared_ptr<Sequence> trunk = cache->open({});
  Step fill(cache, {{trunk, std::vector<Token>(kTrunkTokens)}});
  for (int layer = 0; layer < 2; ++layer) fill.write(layer, {context.k, context.v});
  fill.commit();

  const Floats alone = RunningStep(cache, *trunk, tensors, 0).commit();
  int same = 0;
  std::deque<RunningStep> running;
  for (int round = 0; round < rounds + 3; ++round) {
    running.emplace_back(cache, *trunk, tensors, round);
    if (round % 3 == 0)
      RunningStep(cache, *trunk, tensors, round);  // NOLINT(bugprone-unused-raii): aborted at once
    if (running.size() < 4) continue;
    same += sameBits(running.front().commit(), alone) ? 1 : 0;
    running.pop_front();
    cache->audit();
  }
  const bool evicted = cache->stats().evictedBytes > 0;
  cache->close();
  return evicted ? same : -1;
}

TEST_CASE("steps that overlap, in caches on several threads, get the bits that they get alone" *
          doctest::test_suite("cache")) {
  constexpr int kRounds = 14;
  cpu::ThreadPool pool(64);
  std::future<int> threads[3];
  for (auto& thread : threads) thread = std::async(std::launch::async, runOverlappingSteps, &pool, kRounds);
  for (auto& thread : threads) CHECK_EQ(thread.get(), kRounds);
}

}  // namespace
}  // namespace pagewise::test
