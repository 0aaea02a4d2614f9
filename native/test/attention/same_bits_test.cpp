// A row's bits depend on neither chunking, batching, thread count nor the place of its pages.
#include <sys/mman.h>

#include <algorithm>

#include "attention/call.h"
#include "attention/kv_rows.h"
#include "attention/plan.h"
#include "test/support/checks.h"

namespace pagewise::test {
namespace {

// One type for each family of kernels.
constexpr KvType kFamilies[] = {KvType::kF16, KvType::kBf16, KvType::kQ8_0, KvType::kI8};

int countTiles(const Plan& plan, TileKind kind) {
  return static_cast<int>(std::ranges::count(plan.tiles, kind, &Tile::kind));
}

TEST_CASE("segments cover the keys in whole blocks, and stay few") {
  for (const int window : {0, 1, 512, 5000, 1 << 20}) {
    const Segments segments(window, 256);
    bool aligned = true;
    for (int begin = 0; begin < 1 << 20; begin = segments.endOf(begin)) {
      const int end = segments.endOf(begin);
      aligned &= segments.startOf(begin) == begin && segments.startOf(end - 1) == begin;
      aligned &= end > begin && end % cpu::kBlockKeys == 0;
    }
    CHECK(aligned);
  }
  CHECK_EQ(Segments(0, 256).countIn(0, 1 << 20), 144);
}

TEST_CASE("long contexts that are split over segments") {
  // Past 8192 the segments grow.
  const int tokens = options().small ? 1100 : 9300;
  for (const KvType type : kFamilies) {
    for (const int window : {0, tokens - 300}) {
      LayerSpec spec = specOf({4, 1, 32, 64}, type, type);
      spec.window = window;
      spec.sinks = {0, 9, -3, 5};
      const std::vector<PageId> pages(pagesFor(tokens));
      const Run last{pages.data(), tokens - 1, 1};
      const Plan plan = makePlan(chooseLayer(spec, cpu::defaultIsa()), {&last, 1}, true, {kManyThreads});
      REQUIRE_GT(countTiles(plan, TileKind::kSegments), 1);
      checkAttention(spec, randomTensors(spec, tokens, 5, tokens - (options().small ? 4 : 36)),
                     {{}, {{1}, kManyThreads}, {{3, 1, 30}, 2}, {{kMaxTokens}, kManyThreads}});
    }
  }
}

TEST_CASE("tiles of several heads, and leading segments that are merged early, keep the bits") {
  constexpr int kTokens = 4200;
  const LayerSpec spec = specOf({10, 5, 64, 32}, KvType::kF32, KvType::kF16);
  const std::vector<PageId> pages(pagesFor(kTokens));
  const Run last{pages.data(), kTokens - 1, 1};
  const Plan plan = makePlan(chooseLayer(spec, cpu::defaultIsa()), {&last, 1}, true, {2});
  REQUIRE(plan.tiles.front().kind == TileKind::kPrefix);
  REQUIRE_GT(plan.tiles.front().kvHeads.size(), 1);
  checkAttention(spec, randomTensors(spec, kTokens, 1, kTokens - 2), {{}, {{1}, 2}});
}

TEST_CASE("chunks that cross from one segment into the next") {
  for (const KvType type : kFamilies) {
    for (const int window : {0, 130}) {
      LayerSpec spec = specOf({3, 1, 32, 32}, type, type);
      spec.window = window;
      const Tensors tensors =
          options().small ? randomTensors(spec, 262, 6, 250) : randomTensors(spec, 600, 6);
      checkAttention(spec, tensors,
                     {{}, {{kMaxTokens}, kManyThreads}, {{1}, 3}, {{7, 64, 1, 129}, kManyThreads}});
    }
  }
}

TEST_CASE("chunked visibility, with edges inside pages, blocks, tiles and segments") {
  for (const KvType type : kFamilies) {
    for (const int chunk : {1, 21, 64, 300}) {
      LayerSpec spec = specOf({3, 1, 32, 32}, type, type);
      spec.attentionChunk = chunk;
      const Tensors tensors =
          options().small ? randomTensors(spec, 322, 8, 296) : randomTensors(spec, 640, 8);
      checkAttention(spec, tensors,
                     {{}, {{kMaxTokens}, kManyThreads}, {{1}, 3}, {{7, 64, 1, 129}, kManyThreads}});
    }
  }
}

struct Branch {
  int shared;  // tokens of the trunk
  int stored;  // then its own
  int count;   // then those that the step attends
};

Tensors branchOf(const LayerSpec& spec, const Tensors& trunk, Branch branch, uint64_t seed) {
  const int start = branch.shared + branch.stored;
  Tensors tensors = randomTensors(spec, start + branch.count, seed, start);
  const size_t rows = size_t{1} * branch.shared * spec.kv.kvHeads;
  std::copy_n(trunk.k.begin(), rows * spec.kv.keyDim, tensors.k.begin());
  std::copy_n(trunk.v.begin(), rows * spec.kv.valueDim, tensors.v.begin());
  return tensors;
}

// Returns the plan for the batch.
Plan checkBatch(const LayerSpec& spec, const cpu::Isa& isa, const std::vector<Branch>& branches,
                int threads) {
  int longest = 0;
  int pages = 0;
  for (const Branch& branch : branches) {
    longest = std::max(longest, branch.shared);
    pages += pagesFor(branch.stored + branch.count);
  }
  const Tensors trunkTensors = randomTensors(spec, longest, 7, longest);
  Rig rig(spec, isa, pagesFor(longest) + pages);
  RigSequence trunk{&trunkTensors};
  rig.store(trunk, longest);

  std::vector<Tensors> tensors(branches.size());
  std::vector<RigSequence> sequences(branches.size());
  std::vector<Chunk> chunks;
  for (size_t i = 0; i < branches.size(); ++i) {
    tensors[i] = branchOf(spec, trunkTensors, branches[i], 10 + i);
    sequences[i] = {&tensors[i], branches[i].shared, trunk.pages};
    sequences[i].pages.resize(branches[i].shared / kPageTokens);
    rig.store(sequences[i], branches[i].stored);
    chunks.push_back({&sequences[i], branches[i].count});
  }
  rig.step(chunks, threads);

  std::vector<Run> runs;
  for (size_t i = 0; i < branches.size(); ++i) {
    CAPTURE(i);
    CHECK(sameBits(sequences[i].out, attendAll(spec, isa, tensors[i])));
    runs.push_back({sequences[i].pages.data(), tensors[i].firstQuery, branches[i].count});
  }
  return makePlan(rig.layer(), runs, true, {threads});
}

TEST_CASE("batches whose sequences share pages") {
  // Lengths rise and fall, so that a shared tile's rows end in no order. The prefixes differ in length, one
  // sequence shares nothing, and one has too many rows to share a tile.
  std::vector<Branch> branches = {{528, 40, 1}, {512, 0, 1}, {0, 5, 3}, {528, 3, 2}, {512, 290, 1}};
  if (!options().small) {
    branches.insert(branches.end(), {{272, 1, 1}, {512, 9, 70}, {272, 0, 4}, {16, 0, 1}});
    for (int i = 0; i < 30; ++i) branches.push_back({1040, i * 7 % 23, 1 + i % 3});
  }
  for (const KvType type : kFamilies) {
    const int kvHeads = options().small ? 1 : 2;
    LayerSpec spec = specOf({3 * kvHeads, kvHeads, 32, 32}, type, type);
    INFO(describe(spec));
    forEachKernel(spec, [&](const cpu::Isa& isa, const Layer&) {
      spec.window = 0;
      CHECK_GT(countTiles(checkBatch(spec, isa, branches, 1), TileKind::kPrefix), 0);
      CHECK_GT(checkBatch(spec, isa, branches, kManyThreads).parts, 0);
      spec.window = 100;
      if (!options().small) checkBatch(spec, isa, branches, kManyThreads);
    });
  }
}

TEST_CASE("a long shared prefix that is split over segments") {
  const LayerSpec spec = specOf({4, 1, 32, 32}, KvType::kF16, KvType::kF16);
  forEachKernel(spec, [&](const cpu::Isa& isa, const Layer&) {
    const int shared = options().small ? 768 : 4352;
    const Plan plan =
        checkBatch(spec, isa, {{shared, 600, 1}, {shared, 0, 2}, {shared, 17, 1}}, kManyThreads);
    CHECK(std::ranges::any_of(
        plan.tiles, [](const Tile& tile) { return tile.kind == TileKind::kSegments && tile.rows == 16; }));
  });
}

TEST_CASE("stale bytes in unused slots change nothing (vllm 35219)") {
  for (const KvType type : kAllTypes) {
    for (const bool valueInKey : {false, true}) {
      LayerSpec spec = specOf({2, 1, 32, 32}, type, type);
      spec.kv.valueInKey = valueInKey;
      for (const int length : {1, 15, 17}) {
        // Zeros, NaN, and large finite values.
        checkAttention(spec, randomTensors(spec, length, 8, options().small ? length / 3 : 0),
                       {{{kMaxTokens}, 1, 0},
                        {{kMaxTokens}, 1, Rig::kNaNBytes},
                        {{1}, 1, Rig::kNaNBytes},
                        {{1}, 1, 0x7b}});
      }
    }
  }
}

TEST_CASE("pages more than 2^31 elements into the pool (vllm 50427)") {
  // Only the pages in use are ever backed by memory.
  constexpr size_t kBytes = (size_t{1} << 33) + (size_t{1} << 20);
  void* memory =
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  for (const KvType type : {KvType::kF32, KvType::kF16, KvType::kQ4_0}) {
    const LayerSpec spec = specOf({2, 1, 32, 32}, type, type);
    const Tensors tensors = randomTensors(spec, 40, 9, 37);
    const LayerPages pages{static_cast<std::byte*>(memory), spec.kv.pageBytes()};
    const auto last = static_cast<PageId>(kBytes / pages.stride - 1);
    // The last page is one that an offset of 32 bits would take for the first.
    const PageId table[] = {last, last - 1,
                            static_cast<PageId>((last * pages.stride & UINT32_MAX) / pages.stride)};
    forEachIsa([&](const cpu::Isa& isa) {
      const Layer layer = chooseLayer(spec, isa);
      const Run all{table, 0, 40};
      const Run queries{table, 37, 3};
      writeKv({&layer, pages, {&all, 1}, {tensors.k, tensors.v}}, workersOf(1));
      Floats out(tensors.q.size());
      attend({&layer, pages, {&queries, 1}, tensors.q, out}, workersOf(1));
      CHECK(sameBits(out, attendAll(spec, isa, tensors)));
    });
  }
  munmap(memory, kBytes);
}

}  // namespace
}  // namespace pagewise::test
