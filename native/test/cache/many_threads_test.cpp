// Steps as they are planned and run on a large machine.
#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "cache/step.h"
#include "cpu/task_recorder.h"
#include "test/support/graph_threads.h"
#include "test/support/options.h"
#include "test/support/tensors.h"

namespace pagewise::test {
namespace {

constexpr int kThreads = 64;

// Forks of one trunk, and the tensors of a step that adds `tokens` to each.
class Forks {
 public:
  Forks(const LayerSpec& spec, int past, int forks, int tokens)
      : tensors(randomTensors(spec, forks * tokens, 2)),
        out(size_t{1} * forks * tokens * spec.queryHeads * spec.kv.valueDim),
        cache_(std::make_shared<Cache>(CacheOptions{
            .layers = {{spec}}, .threads = 1, .isa = std::string(options().isas.front()->name)})) {
    const std::shared_ptr<Sequence> trunk = cache_->open({});
    const Tensors context = randomTensors(spec, past, 1, past);
    Step fill(cache_, {{trunk, std::vector<Token>(past)}});
    fill.write(0, inputOf(context));
    fill.commit();
    for (int fork = 0; fork < forks; ++fork) rows_.push_back({trunk->fork(), std::vector<Token>(tokens)});
  }

  // Every call finds other keys in the step's slots, so a tile that ran before the write would show.
  Floats attend(const Workers& workers) {
    Tensors stale = tensors;
    std::ranges::fill(stale.k, 1.0F);
    std::ranges::fill(stale.v, 1.0F);
    Step(cache_, rows_).write(0, inputOf(stale));
    std::ranges::fill(out, 0.0F);
    QueryInput queries{tensors.q, out};
    if (!selected.empty()) queries.selected = selected;
    Step(cache_, rows_).attend(0, queries, inputOf(tensors), workers);
    return out;
  }

  Tensors tensors;
  Floats out;
  std::vector<int32_t> selected;

 private:
  static KvInput inputOf(const Tensors& given) {
    return given.v.empty() ? KvInput{given.k, {}} : KvInput{given.k, given.v};
  }

  std::shared_ptr<Cache> cache_;
  std::vector<StepRow> rows_;
};

LayerSpec halvesOf(Shape shape) { return specOf(shape, KvType::kF16, KvType::kF16); }

void checkOnManyThreads(Forks forks) {
  static cpu::ThreadPool pool(kThreads);
  CHECK(sameBits(forks.attend({&pool, kThreads}), forks.attend({&pool, 1})));
}

TEST_CASE("64 threads give the bits of one" * doctest::test_suite("cache")) {
  SUBCASE("a decode") { checkOnManyThreads({halvesOf({16, 4, 64, 64}), 3200, 1, 1}); }
  SUBCASE("a latent decode") {
    LayerSpec spec = halvesOf({16, 1, 256, 192});
    spec.kv.valueInKey = true;
    checkOnManyThreads({spec, 900, 1, 1});
  }
  SUBCASE("a shared prefix") { checkOnManyThreads({halvesOf({8, 2, 32, 32}), 1030, 12, 1}); }
  SUBCASE("a chunk") { checkOnManyThreads({halvesOf({4, 1, 32, 32}), 260, 1, 80}); }
  SUBCASE("a sparse decode") {
    LayerSpec spec = halvesOf({8, 2, 32, 32});
    spec.sparse = true;
    Forks forks(spec, 800, 1, 1);
    forks.selected.resize(700);
    std::iota(forks.selected.begin(), forks.selected.end(), 101);
    checkOnManyThreads(std::move(forks));
  }
}

TEST_CASE("64 borrowed threads give the bits of one, and one's refusal without touching the output" *
          doctest::test_suite("cache")) {
  Forks forks(halvesOf({8, 8, 64, 64}), 600, 1, 1);
  runNodes(kThreads, 1, [&](cpu::Executor& executor, int /*node*/) {
    CHECK(sameBits(forks.attend({&executor, kThreads}), forks.attend({&executor, 1})));
    // One thread finds k's first, and many would each find their own heads'.
    forks.tensors.v.front() = forks.tensors.k.back() = 1e6;
    const auto refusalOn = [&](int threads) -> std::string {
      try {
        forks.attend({&executor, threads});
      } catch (const Error& error) {
        return error.what();
      }
      return "";
    };
    CHECK(refusalOn(1).starts_with("k"));
    CHECK_EQ(refusalOn(1), refusalOn(kThreads));
    CHECK(forks.out == Floats(forks.out.size()));
  });
}

TEST_CASE("a decode is one region, whose write and merge are shared out" * doctest::test_suite("cache")) {
  Forks forks(halvesOf({16, 4, 128, 128}), 2100, 1, 1);
  cpu::TaskRecorder recorder;
  forks.attend({&recorder, kThreads});
  REQUIRE_EQ(recorder.regions().size(), 1);
  const auto& [threads, stages, seconds] = recorder.regions().front();
  CHECK_EQ(threads, kThreads);
  CHECK_GT(stages[1].seconds.size(), 1);
  CHECK_GT(stages.back().seconds.size(), 1);
}

}  // namespace
}  // namespace pagewise::test
