#include "cuda/backend/launch.h"

#include <algorithm>
#include <unordered_map>

#include "cuda/backend/transfers.h"

namespace pagewise {
namespace {

// About as many blocks of threads as a multiprocessor holds at once.
constexpr int kBlocksPerMultiprocessor = 2;

// One call's plan, as the kernel reads it.
class GpuCall {
 public:
  explicit GpuCall(const AttendCall& call) : call_(call), layer_(*call.layer), plan_(*call.plan) {
    for (const Run& run : call.runs) addTable(run);
    for (const PlannedToken& token : plan_.tokens)
      tokens_.push_back({token.index, token.visible.begin, token.visible.end, token.firstPart, token.parts});
    for (const Tile& tile : plan_.tiles) addTile(tile);
    for (const Tile& tile : plan_.laterTiles) addTile(tile);
  }

  // The call's tokens are those of its tensors from `firstToken` on.
  void run(int firstToken, const Workers& workers) const {
    const KvShape& kv = layer_.kv;
    const size_t vectors = tokens_.size() * layer_.queryHeads;
    std::vector<float> sinks(layer_.sinks.size());
    std::ranges::transform(layer_.sinks, sinks.begin(), toBase2);
    const Span tokens{firstToken, firstToken + static_cast<int>(tokens_.size())};
    cuda::Queue queue;
    cuda::Attention work{
        .tiles = queue.put(std::span(tiles_)),
        .tokens = queue.put(std::span(tokens_)),
        .tables = queue.put(std::span(tables_)),
        .pages = call_.pages.base,
        .pageStride = call_.pages.stride,
        .q = uploadQueries(queue, call_, tokens, workers),
        .sinks = queue.put<float>(sinks),
        .parts =
            queue.scratch<float>(size_t{1} * plan_.parts * layer_.queryHeads * cuda::partFloats(kv.valueDim)),
        .out = queue.scratch<float>(vectors * kv.valueDim),
        .segments = layer_.segments(),
        .queryHeads = layer_.queryHeads,
        .groupSize = layer_.groupSize(),
        .scale = toBase2(layer_.scale),
        .softcap = softcapInBase2(layer_),
        .quantisedKeys = kv.keyType == KvType::kQ8_0,
        .quantisedValues = kv.valueType == KvType::kQ8_0,
        .valueInKey = kv.valueInKey,
        .sparse = layer_.isSparse(),
    };
    const auto launch = [&] {
      for (const std::vector<Tile>* tiles : {&plan_.tiles, &plan_.laterTiles}) {
        if (!tiles->empty()) queue.attend(launchFor(*tiles), work);
        work.tiles += tiles->size();
      }
    };
    checkCancelled(call_.cancelled);
    call_.kernelMs == nullptr ? launch() : void(*call_.kernelMs = queue.time(launch));
    downloadOutput(queue, work.out, call_, tokens, workers);
  }

 private:
  // Only the entries that the run can see are sent.
  void addTable(const Run& run) {
    const int first = layer_.firstVisible(run.start) / kPageTokens;
    const int end = layer_.isSparse() ? run.end() : pagesFor(run.end());
    tableOf_[run.pages] = std::ssize(tables_) - first;
    tables_.insert(tables_.end(), run.pages + first, run.pages + end);
  }

  void addTile(const Tile& tile) {
    const int group = layer_.groupSize();
    tiles_.push_back({tableOf_.at(tile.pages), static_cast<int>(tile.firstRow / group),
                      static_cast<int>(tile.firstRow % group), tile.rows, tile.kvHeads.begin, tile.keys.begin,
                      tile.keys.end, tile.part, tile.kind});
  }

  cuda::Launch launchFor(const std::vector<Tile>& tiles) const {
    const int index = gpuShapeOf(layer_.kv);
    const cuda::Shape shape = cuda::shapeAt(index);
    const int rowWarps = (std::ranges::max(tiles, {}, &Tile::rows).rows - 1) / cuda::kWarpRows + 1;
    return {index, layer_.kv.keyType == KvType::kBf16, static_cast<int>(tiles.size()),
            cuda::kWarpThreads * std::max(cuda::kLeastWarps, rowWarps * shape.warpsPerRow()),
            shape.sharedBytes(layer_.kv.valueInKey, rowWarps)};
  }

  const AttendCall& call_;
  const Layer& layer_;
  const Plan& plan_;
  std::vector<cuda::Token> tokens_;
  std::vector<cuda::Tile> tiles_;
  std::vector<PageId> tables_;
  std::unordered_map<const PageId*, int64_t> tableOf_;
};

}  // namespace

int gpuShapeOf(const KvShape& kv) {
  for (int index = 0; index < cuda::kShapeCount; ++index) {
    if (cuda::shapeAt(index).keyDim == kv.keyDim && cuda::shapeAt(index).valueDim == kv.valueDim)
      return index;
  }
  return -1;
}

int gpuTileRows(const KvShape& kv) {
  const cuda::Shape shape = cuda::shapeAt(gpuShapeOf(kv));
  const int room = cuda::findDriver().driver->properties().sharedBytes;
  int rowWarps = cuda::kMostWarps / shape.warpsPerRow();
  while (rowWarps > 0 && shape.sharedBytes(kv.valueInKey, rowWarps) > room) rowWarps /= 2;
  return rowWarps * cuda::kWarpRows;
}

Plan planForGpu(const Layer& layer, std::span<const Run> runs, bool causal) {
  const int rows = gpuTileRows(layer.kv);
  return makePlan(
      layer, runs, causal,
      {.threads = kBlocksPerMultiprocessor * cuda::findDriver().driver->properties().multiprocessors,
       .tilesPerThread = 2,
       .leastRows = rows,
       .mostRows = rows,
       .rowStep = cuda::kWarpRows,
       .runBytes = 1,
       .tapers = false});
}

void attendOnGpu(const AttendCall& call, const Workers& workers) { GpuCall(call).run(0, workers); }

// Each token becomes the last of a sequence of its own, whose table has a slot for each of its keys.
void attendSelectedOnGpu(const AttendCall& call, std::span<const Selection> tokens, const Workers& workers) {
  std::vector<std::vector<PageId>> tables;
  std::vector<Run> runs;
  for (const Selection& token : tokens) {
    std::vector<PageId>& slots = tables.emplace_back();
    const auto add = [&](int key) {
      slots.push_back(token.pages[key / kPageTokens] * kPageTokens + key % kPageTokens);
    };
    std::ranges::for_each(token.keys, add);
    // A sequence needs a key. The result is replaced below.
    if (slots.empty()) add(token.position);
    runs.push_back({slots.data(), static_cast<int>(slots.size()) - 1, 1});
  }
  const Plan plan = planForGpu(*call.layer, runs, call.causal);
  AttendCall slice = call;
  slice.plan = &plan;
  slice.runs = runs;
  GpuCall(slice).run(tokens.front().index, workers);
  const float zeros[kMaxHeadDim] = {};
  for (const Selection& token : tokens) {
    for (int head = 0; token.keys.empty() && head < call.out.heads; ++head)
      writeHead(*call.layer->target, zeros, call.out, token.index, head);
  }
}

}  // namespace pagewise
