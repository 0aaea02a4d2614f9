// The parts of the eviction policy. Where a test is about cost, it counts work and does not time it.
#include <doctest/doctest.h>

#include <deque>

#include "cache/sequence.h"
#include "cache/step.h"

namespace pagewise::test {
namespace {

LayerSpec tinyLayer() {
  LayerSpec spec;
  spec.queryHeads = spec.kv.kvHeads = 1;
  spec.kv.keyDim = spec.kv.valueDim = 8;
  return spec;
}

std::shared_ptr<Cache> hybridCache(size_t stateBytes) {
  return std::make_shared<Cache>(
      CacheOptions{.layers = {{tinyLayer()}, {.attention = {}, .stateBytes = stateBytes}}});
}

TEST_CASE("choosing a victim weighs a few items, however many there are" * doctest::test_suite("cache")) {
  constexpr int kItems = 5000;
  std::deque<Queued> items(kItems);
  EvictionQueue<Queued> queue;
  for (uint64_t time = 0; Queued & item : items) {
    queue.setPriority(item, {Owner::counted(Owner::kConversation, 1 << time % 3), time,
                             std::ldexp(1, -static_cast<int>(time * 7 % 11))});
    queue.add(item);
    ++time;
  }
  const auto valueOf = [](const Priority& priority) {
    return priority.weight / static_cast<double>(kItems - priority.lastUse);
  };
  int mostWeighed = 0;
  bool isInOrder = true;
  for (double highest = 0; queue.size() > 0;) {
    int weighed = 0;
    Queued& victim = *queue.least([&](const Priority& priority) { return ++weighed, valueOf(priority); });
    mostWeighed = std::max(mostWeighed, weighed);
    highest = std::max(highest, valueOf(victim.priority));
    isInOrder &= highest <= 1.25 * valueOf(victim.priority);
    queue.remove(victim);
  }
  CHECK(isInOrder);
  CHECK(mostWeighed == 3 * 11);
}

TEST_CASE("of items that are worth about the same, the oldest goes first" * doctest::test_suite("cache")) {
  std::deque<Queued> items(3);
  EvictionQueue<Queued> queue;
  const double weights[] = {1.3, 1.2, 1};
  for (uint64_t time = 0; time < items.size(); ++time) {
    queue.setPriority(items[time], {Owner::counted(Owner::kConversation, 1 << time), time, weights[time]});
    queue.add(items[time]);
  }
  CHECK(queue.least([](const Priority& priority) { return priority.weight; }) == &items[1]);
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

// Prompts of one system prompt, whose end is their only mark, and a message of their own.
struct OneOffs {
  static constexpr int kSystem = 64;
  static constexpr int kSize = 128;

  template <class Use>
  auto with(Token own, Use use) {
    std::vector<Token> tokens(kSystem, 1);
    tokens.resize(kSize + own, 2 + own);
    const TokenView text{tokens, {}};
    HashedTokens hashed(text, *root.get());
    return use(hashed);
  }
  TurnHistory::Origin arrive(Token own) {
    return with(own, [&](HashedTokens& text) { return history.arrive(text, std::array{kSystem}); });
  }
  void record(Token own, const TurnHistory::Origin& origin) {
    Places places = origin.inherited;
    if (origin.number == 1) places[indexOf(Landmark::kLastMark)] = kSystem;
    places[indexOf(Landmark::kEnd)] = kSize + own;
    with(own, [&](HashedTokens& text) { history.recordTurn(origin, text, kSize + own, places); });
  }

  std::shared_ptr<Cache> cache = hybridCache(64);
  PrefixTree::Anchor root = cache->core().tree.root({});
  TurnHistory history;
};

TEST_CASE("a turn that ends late does not take over a prefix" * doctest::test_suite("cache")) {
  OneOffs oneOffs;
  const TurnHistory::Origin slow = oneOffs.arrive(0);
  oneOffs.with(1, [&](HashedTokens& text) { oneOffs.history.recordPrefix(text, OneOffs::kSystem); });
  oneOffs.record(0, slow);
  const TurnHistory::Origin next = oneOffs.arrive(2);
  CHECK(next.number == 1);
  CHECK(next.prefixTokens == OneOffs::kSystem);
}

TEST_CASE("a turn that ends late does not make its prefix look old" * doctest::test_suite("cache")) {
  const auto cache = std::make_shared<Cache>(CacheOptions{.layers = {{tinyLayer()}}});
  const auto ask = [&](Token own) {
    std::vector<Token> tokens(64, 1);
    tokens.resize(128, 2 + own);
    std::shared_ptr<Sequence> sequence = cache->open({.tokens = tokens, .checkpoints = {64, 128}});
    tokens.erase(tokens.begin(), tokens.begin() + sequence->length());
    const std::vector<float> rows(8 * tokens.size());
    Step step(cache, {{sequence, tokens}});
    step.write(0, {rows, rows});
    step.commit({});
    return sequence;
  };
  const std::shared_ptr<Sequence> slow = ask(0);
  for (Token own = 1; own < 5; ++own) ask(own)->close();
  const Priority& priority = (*cache->core().tree.findRoot({})->children.begin())->priority;
  const uint64_t lastUse = priority.lastUse;
  slow->close();
  CHECK(priority.lastUse == lastUse);
  CHECK(priority.owner.index() == Owner::counted(Owner::kPrefix, 5).index());
}

// At each tick, a conversation falls silent. The nth comes back after silenceOf(n) ticks, or never if that
// is 0.
template <class SilenceOf>
ReturnRate rateAfter(uint64_t ticks, SilenceOf silenceOf) {
  ReturnRate rate(0.09);
  for (uint64_t now = 0; now < ticks; ++now) {
    rate.tick();
    rate.fellSilent();
    for (uint64_t age = 1; age <= now; ++age) {
      const uint64_t silence = silenceOf(now - age);
      if (silence != 0 && silence < age) continue;
      for (int bucket = 1; bucket < ReturnRate::kBuckets; ++bucket) {
        if (ReturnRate::kBucketStarts[bucket] == age) rate.reached(bucket);
      }
      if (silence == age) rate.cameBack(age);
    }
  }
  return rate;
}

TEST_CASE("the return rate falls once conversations have stopped coming back" *
          doctest::test_suite("cache")) {
  ReturnRate rate = rateAfter(400, [](uint64_t n) { return n % 2 == 0 ? 5 : 0; });
  CHECK(rate.at(4) == rate.at(0));
  // The bucket of ages 4 and 5 sees one return in 4 ticks of waiting. So 1 - 0.75² of the conversations are
  // expected back in it, after 4 ticks before it and a mean stay of 1.75 in it.
  CHECK(rate.at(4) == doctest::Approx(0.4375 / 5.75).scale(0).epsilon(0.02));
  CHECK(rate.at(6) < rate.at(4) / 20);
  CHECK(rate.at(40) < rate.at(4) / 100);
  constexpr uint64_t kOldest = ReturnRate::kBucketStarts.back();
  CHECK(rate.at(2 * kOldest) < rate.at(kOldest));
}

TEST_CASE("a kind that has always come back is awaited for longer than it has ever been silent" *
          doctest::test_suite("cache")) {
  // Silences of 1 to 16 ticks. Of the second kind, one in three leaves, and one in 29 is silent for 40 ticks.
  ReturnRate always = rateAfter(400, [](uint64_t n) { return 1 + n * 7 % 16; });
  ReturnRate mostly = rateAfter(400, [](uint64_t n) -> uint64_t {
    if (n % 3 == 0) return 0;
    return n % 29 == 0 ? 40 : 1 + n * 7 % 16;
  });
  CHECK(always.at(32) > 3 * mostly.at(32));
}

TEST_CASE("a new cache soon waits for a kind that it guessed would not come back" *
          doctest::test_suite("cache")) {
  // No silence has been as long as 24 ticks in either, so only the share that came back tells them apart.
  ReturnRate returning = rateAfter(10, [](uint64_t) { return 2; });
  ReturnRate leaving = rateAfter(10, [](uint64_t) { return 0; });
  CHECK(returning.at(24) > 3 * leaving.at(24));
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
