// How the plan is fitted to threads, and when a step makes it again.
#include "cpu/backend/balance.h"

#include <algorithm>
#include <utility>

#include "attention/step_plans.h"
#include "test/support/checks.h"

namespace pagewise::test {
namespace {

Layer layerOf(Shape shape, int window = 0) {
  LayerSpec spec = specOf(shape, KvType::kF16, KvType::kF16);
  spec.window = window;
  return chooseLayer(spec, cpu::defaultIsa());
}

TEST_CASE("many threads merge a decode row by row") {
  const std::vector<PageId> pages(pagesFor(8192));
  const Run last{pages.data(), 8191, 1};
  const Plan plan = planForCpu(layerOf({16, 1, 576, 512}), {&last, 1}, true, 128);
  CHECK(plan.sharesLaterTiles);
  CHECK_EQ(plan.laterTiles.size(), 16);
}

TEST_CASE("a decode's tiles shrink to one segment, and give each segment its own part") {
  const std::vector<PageId> pages(pagesFor(8192));
  const Run last{pages.data(), 8191, 1};
  const Layer layer = layerOf({9, 3, 64, 64});
  const Plan plan = planForCpu(layer, {&last, 1}, true, 2);
  std::vector<int> sizes;
  int key = 0;
  int part = 0;
  for (const Tile& tile : plan.tiles) {
    CHECK_EQ(tile.keys.begin, std::exchange(key, tile.keys.end));
    CHECK_EQ(tile.part, part);
    sizes.push_back(layer.segments().countIn(tile.keys.begin, tile.keys.end));
    part += tile.kind == TileKind::kPrefix ? 1 : sizes.back();
  }
  CHECK(sizes == std::vector{12, 7, 4, 3, 2, 1, 1, 1, 1});
  CHECK_EQ(plan.tokens[0].parts, part);
}

TEST_CASE("a plan finishes each row once, and starts only tiles of old keys before the write") {
  const std::vector<PageId> pages(pagesFor(8192));
  const Layer layer = layerOf({32, 8, 128, 128});
  for (const int tokens : {1, 5, 512}) {
    for (const int threads : {2, 16, 64, 128}) {
      const Run run{pages.data(), 8192 - tokens, tokens};
      const Plan plan = planForCpu(layer, {&run, 1}, true, threads);
      std::vector<int> finished(size_t{32} * tokens);
      for (const std::vector<Tile>* tiles : {&plan.tiles, &plan.laterTiles}) {
        for (const Tile& tile : *tiles) {
          for (int i = 0; i < tile.rows * tile.kvHeads.size() && tile.kind == TileKind::kFinish; ++i)
            ++finished.at((tile.firstRow + i % tile.rows) * 8 + tile.kvHeads.begin + i / tile.rows);
        }
      }
      CHECK(finished == std::vector(finished.size(), 1));
      CHECK((tokens > 1 || plan.earlyTiles > 0));
      CHECK(std::ranges::all_of(std::span(plan.tiles).first(plan.earlyTiles), [&](const Tile& tile) {
        return tile.keys.end <= run.start && tile.kind != TileKind::kFinish;
      }));
    }
  }
}

TEST_CASE("a step plans once for each shape of layer") {
  const std::vector<PageId> pages(pagesFor(600));
  const Run runs[] = {{pages.data(), 500, 100}};
  const Run otherGroup[] = {runs[0]};
  const Layer full = layerOf({4, 2, 32, 32});
  Layer capped = full;
  capped.softcap = 30;
  const Layer windowed = layerOf({4, 2, 32, 32}, 64);
  const Layer wider = layerOf({8, 2, 32, 32});

  StepPlans plans;
  const auto first = plans.get(full, runs, {}, 4);
  CHECK(plans.get(windowed, runs, {}, 4) != first);
  CHECK(plans.get(wider, runs, {}, 4) != first);
  CHECK(plans.get(full, otherGroup, {}, 4) != first);
  CHECK(plans.get(capped, runs, {}, 4) == first);
  CHECK_EQ(plans.get(full, runs, {}, 2)->plan.value_or(Plan{}).threads, 2);
  CHECK_EQ(plans.get(full, runs, std::vector{3}, 2)->tokens, 3);
}

}  // namespace
}  // namespace pagewise::test
