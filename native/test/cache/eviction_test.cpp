// The parts of the eviction policy. Where a test is about cost, it counts work and does not time it.
#include <doctest/doctest.h>

#include <deque>

#include "cache/sequence.h"

namespace pagewise::test {
namespace {

std::shared_ptr<Cache> hybridCache(size_t stateBytes) {
  LayerSpec spec;
  spec.queryHeads = spec.kv.kvHeads = 1;
  spec.kv.keyDim = spec.kv.valueDim = 8;
  return std::make_shared<Cache>(
      CacheOptions{.layers = {{spec}, {.attention = {}, .stateBytes = stateBytes}}});
}

TEST_CASE("choosing a victim weighs a few items, however many there are" * doctest::test_suite("cache")) {
  constexpr int kItems = 5000;
  std::deque<Queued> items(kItems);
  EvictionQueue<Queued> queue;
  for (uint64_t time = 0; Queued & item : items) {
    queue.setPriority(item,
                      {static_cast<Owner>(time % 3), time, std::ldexp(1, -static_cast<int>(time * 7 % 11))});
    queue.add(item);
    ++time;
  }
  const auto valueOf = [](const Priority& priority) {
    return priority.weight / static_cast<double>(kItems - priority.lastUse);
  };
  int mostWeighed = 0;
  bool isInOrder = true;
  for (double last = 0; queue.size() > 0;) {
    int weighed = 0;
    Queued& victim = *queue.least([&](const Priority& priority) { return ++weighed, valueOf(priority); });
    mostWeighed = std::max(mostWeighed, weighed);
    isInOrder &= std::exchange(last, valueOf(victim.priority)) <= valueOf(victim.priority);
    queue.remove(victim);
  }
  CHECK(isInOrder);
  CHECK(mostWeighed == 3 * 11);
}

TEST_CASE("a prompt looks at a few of the open sequences, however many there are" *
          doctest::test_suite("cache")) {
  const std::shared_ptr<Cache> cache = hybridCache(64);
  std::vector<std::shared_ptr<Sequence>> open(1000);
  for (auto& sequence : open) sequence = cache->open({});
  int visits = 0;
  cache->core().sequences.visitNear(*cache->core().tree.findRoot({}), {{1, 2, 3}, 3},
                                    [&](Sequence&) { ++visits; });
  CHECK(visits == 2);
}

TEST_CASE("the return rate falls once conversations have stopped coming back" *
          doctest::test_suite("cache")) {
  // Each tick one falls silent. Every second one comes back after 5 ticks, and the others never.
  ReturnRate rate(0.3);
  const double guessed = rate.at(40);
  for (uint64_t now = 0; now < 400; ++now) {
    rate.tick();
    for (int bucket = 1; ReturnRate::kBucketStarts[bucket] <= now; ++bucket) {
      const uint64_t age = ReturnRate::kBucketStarts[bucket];
      if (age <= 5 || (now - age) % 2 == 1) rate.reached(bucket);
    }
    rate.fellSilent();
    if (now >= 5 && (now - 5) % 2 == 0) rate.cameBack(5);
  }
  CHECK(rate.at(5) == rate.at(0));
  // The bucket of ages 4 and 5 sees one return in 4 ticks of waiting. So 1 - 0.75² of the conversations are
  // expected back in it, after 4 ticks before it and a mean stay of 1.75 in it.
  CHECK(rate.at(5) == doctest::Approx(0.4375 / 5.75).scale(0).epsilon(0.02));
  CHECK(rate.at(6) < rate.at(5) / 20);
  CHECK(rate.at(40) < guessed / 20);
  CHECK(rate.at(2 * ReturnRate::kOldest) < rate.at(ReturnRate::kOldest));
}

TEST_CASE("a checkpoint inherits the chance of a later one that is evicted" * doctest::test_suite("cache")) {
  const std::shared_ptr<Cache> cache = hybridCache(size_t{64} << 10);
  const CheckpointWeights weights(cache->core().model);
  // An unlikely one lies just before a likely one, and takes its place. The end is hardly ever resumed from.
  const Candidate candidates[] = {{1000, 0.001}, {4990, 0.02}, {5000, 0.9}, {5500, 0.001}};
  const std::vector<double> found = weights.alongPath(0, candidates);
  CHECK(found[3] < found[0]);
  CHECK(found[0] < found[2]);
  CHECK(found[2] < found[1]);
  CHECK(found[1] == doctest::Approx(0.921 * weights.last(0, 4990)));
}

}  // namespace
}  // namespace pagewise::test
