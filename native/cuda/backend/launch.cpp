#include "cuda/backend/launch.h"

#include <algorithm>
#include <unordered_map>

#include "cuda/backend/schedule.h"
#include "cuda/backend/transfers.h"

namespace pagewise {
namespace {

const cuda::Properties& gpu() { return cuda::findDriver().driver->properties(); }

// About as many blocks of threads as run at once.
int blocksAtOnce() { return gpu().multiprocessors * (gpu().hasWgmma ? 1 : 2); }

// The kernels' view of a layer, with no tensors.
cuda::Attention describeLayer(const Layer& layer) {
  const KvShape& kv = layer.kv;
  const float scale = toBase2(layer.scale);
  const bool scalesFirst = layer.softcap != 0 || scale <= 0;
  return {
      .segments = layer.segments(),
      .queryHeads = layer.queryHeads,
      .groupSize = layer.groupSize(),
      .valueDim = kv.valueDim,
      .scalesFirst = scalesFirst,
      .scale = scale,
      .softcap = softcapInBase2(layer),
      .gain = scalesFirst ? 1 : scale,
      .quantised = {kv.keyType == KvType::kQ8_0, kv.valueType == KvType::kQ8_0 && !kv.valueInKey},
      .valueInKey = kv.valueInKey,
      .sparse = layer.isSparse(),
  };
}

// One call's plan, as the kernels read it.
class GpuCall {
 public:
  explicit GpuCall(const AttendCall& call)
      : call_(call), layer_(*call.layer), plan_(*call.plan), work_(describeLayer(layer_)) {
    for (const Run& run : call.runs) addTable(run);
    for (const PlannedToken& token : plan_.tokens)
      tokens_.push_back(
          {token.index, {token.visible.begin, token.visible.end}, token.firstPart, token.parts});
    // The plan's later tiles only merge, which one launch does for them all.
    for (const Tile& tile : plan_.tiles) addTiles(tile);
    addAttending();
    addMerging();
  }

  // The call's tokens are those of its tensors from `firstToken` on.
  void run(int firstToken, const Workers& workers) {
    const size_t heads = layer_.queryHeads;
    std::vector<float> sinks(layer_.sinks.size());
    std::ranges::transform(layer_.sinks, sinks.begin(), toBase2);
    const Span tokens{firstToken, firstToken + static_cast<int>(tokens_.size())};
    cuda::Queue queue;
    work_.tiles = queue.put<cuda::Tile>(tiles_);
    work_.tokens = queue.put<cuda::Token>(tokens_);
    work_.tables = queue.put<PageId>(tables_);
    work_.pages = call_.pages.base;
    work_.pageStride = call_.pages.stride;
    work_.q = uploadQueries(queue, call_, tokens, workers);
    work_.sinks = queue.put<float>(sinks);
    work_.parts = queue.scratch<float>(plan_.parts * heads * cuda::partFloats(work_.valueDim));
    work_.out = queue.scratch<float>(tokens_.size() * heads * work_.valueDim);
    const auto launchAll = [&] {
      for (const cuda::Launch& launch : launches_) queue.attend(launch, work_);
    };
    checkCancelled(call_.cancelled);
    call_.kernelMs == nullptr ? launchAll() : void(*call_.kernelMs = queue.time(launchAll));
    downloadOutput(queue, work_.out, call_, tokens, workers);
  }

 private:
  // Only the entries that the run can see are sent.
  void addTable(const Run& run) {
    const int first = layer_.firstVisible(run.start) / kPageTokens;
    const int end = layer_.isSparse() ? run.end() : pagesFor(run.end());
    tableOf_[run.pages] = std::ssize(tables_) - first;
    tables_.insert(tables_.end(), run.pages + first, run.pages + end);
  }

  // A kernel's tile has one result, so each segment that is kept apart becomes a tile.
  void addTiles(const Tile& tile) {
    const int group = layer_.groupSize();
    const auto firstToken = static_cast<int>(tile.firstRow / group);
    // Rows of different sequences share a tile only where they all see every key.
    const cuda::KeySpan ofFirst = tokens_[firstToken].visible;
    const cuda::KeySpan ofLast = tokens_[(tile.firstRow + tile.rows - 1) / group].visible;
    int part = tile.kind == TileKind::kFinish ? cuda::Tile::kOutput : tile.part;
    for (int key = tile.keys.begin, end = 0; key < tile.keys.end; key = end) {
      end = tile.kind == TileKind::kSegments ? work_.segments.endOf(key) : tile.keys.end;
      cuda::KeySpan seen{std::max(key, ofFirst.first), std::min(end, ofLast.end)};
      if (seen.first >= seen.end) seen = {key, key};
      tiles_.push_back({tableOf_.at(tile.pages),
                        firstToken,
                        static_cast<int>(tile.firstRow % group),
                        tile.rows,
                        tile.kvHeads.begin,
                        seen,
                        {ofLast.first, ofFirst.end},
                        part++,
                        cuda::Tile::kLast});
    }
  }

  void addAttending() {
    const int index = gpuShapeOf(layer_.kv);
    const cuda::Shape shape = cuda::shapeAt(index);
    const bool bf16 = layer_.kv.keyType == KvType::kBf16;
    const int rows = std::ranges::max(tiles_, {}, &cuda::Tile::rows).rows;
    const auto tiles = static_cast<int>(tiles_.size());
    orderTiles(tiles_, blocksAtOnce());
    if (!gpu().hasWgmma) {
      const int rowWarps = (rows - 1) / cuda::kWarpRows + 1;
      const int warps = std::max(cuda::MmaLayout::kLeastWarps, rowWarps * shape.warpsPerRow());
      return launches_.push_back({cuda::KernelKind::kMma, index, bf16, tiles, warps * cuda::kWarpThreads,
                                  cuda::MmaLayout{shape}.bytes(work_.valueInKey, rowWarps)});
    }
    const bool quantised = work_.quantised[0] || work_.quantised[1];
    work_.layout = cuda::WgmmaLayout::of(shape, rows, quantised);
    work_.copiesBoxes = !quantised && !work_.sparse;
    if (work_.copiesBoxes) work_.maps[0] = mapOf(shape, shape.keyDim);
    if (work_.copiesBoxes && !work_.valueInKey) work_.maps[1] = mapOf(shape, shape.valueDim);
    const int blocks = std::min(tiles, blocksAtOnce());
    dealTiles(tiles_, blocks);
    launches_.push_back({cuda::KernelKind::kWgmma, index, bf16, blocks,
                         (1 + work_.layout.groups) * cuda::kGroupThreads, cuda::WgmmaLayout::kBytes});
  }

  // The pages as [column, row of 8, panel, 8 rows, page], where a head's K or V starts at some panel. A box
  // is a page's rows of one head, or as many as one warp loads.
  cuda::TensorMap mapOf(cuda::Shape shape, uint32_t dim) const {
    const uint32_t rows = std::min(kPageTokens, cuda::WgmmaLayout::blockKeys(shape) / cuda::kGroupWarps);
    const uint64_t rowBytes = uint64_t{2} * dim;
    const auto panels = static_cast<uint32_t>(layer_.kv.pageBytes() / cuda::kPanelBytes);
    return cuda::findDriver().driver->encode({
        .base = call_.pages.base,
        .sizes = {cuda::kPanelColumns, 8, panels, kPageTokens / 8, std::ranges::max(tables_) + 1},
        .strides = {rowBytes, cuda::kPanelBytes, 8 * rowBytes, call_.pages.stride},
        .box = {cuda::kPanelColumns, 8, dim / cuda::kPanelColumns, rows / 8, 1},
    });
  }

  void addMerging() {
    const auto hasParts = [](const cuda::Token& token) { return token.parts > 0; };
    const auto first = std::ranges::find_if(tokens_, hasParts);
    if (first == tokens_.end()) return;
    const auto end = std::find_if(tokens_.rbegin(), tokens_.rend(), hasParts).base();
    work_.firstMerged = static_cast<int>(first - tokens_.begin());
    launches_.push_back({cuda::KernelKind::kMerge, 0, false,
                         static_cast<int>(end - first) * layer_.queryHeads, work_.valueDim / 2, 0});
  }

  const AttendCall& call_;
  const Layer& layer_;
  const Plan& plan_;
  cuda::Attention work_;
  std::vector<cuda::Launch> launches_;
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
  if (gpu().hasWgmma) return shape.mostRows();
  int rowWarps = shape.mostRows() / cuda::kWarpRows;
  while (rowWarps > 0 && cuda::MmaLayout{shape}.bytes(kv.valueInKey, rowWarps) > gpu().sharedBytes)
    rowWarps /= 2;
  return rowWarps * cuda::kWarpRows;
}

// A segment's end empties the wgmma kernel's pipeline, which a prefill feels. Every token of a sparse layer
// is a decode, which gains from being split.
int gpuSmallestSegment(const LayerSpec& spec) { return gpu().hasWgmma && !spec.isSparse() ? 2048 : 512; }

Plan planForGpu(const Layer& layer, std::span<const Run> runs, bool causal) {
  const int rows = gpuTileRows(layer.kv);
  return makePlan(layer, runs, causal,
                  {.threads = blocksAtOnce(),
                   .tilesPerThread = 2,
                   .leastRows = rows,
                   .mostRows = rows,
                   .rowStep = cuda::kWarpRows,
                   .runBytes = 1,
                   .tapers = false,
                   .mergesApart = true});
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
      storeHead(*call.layer->target, zeros, call.out, token.index, head);
  }
}

}  // namespace pagewise
