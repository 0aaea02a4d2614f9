#include "attention/gpu_attend.h"

#include <algorithm>
#include <unordered_map>

#include "attention/gpu_transfers.h"
#include "attention/plan.h"

namespace pagewise {
namespace {

const cuda::Properties& gpu() { return cuda::findDriver().driver->properties(); }

// The blocks of threads that share a launch's tiles. A multiprocessor holds one of wgmma's, and one to three
// of mma's.
int mostBlocks() { return gpu().multiprocessors * (gpu().wgmma ? 1 : 2); }

// One call's plan, as the kernels read it.
class GpuCall {
 public:
  explicit GpuCall(const AttendCall& call)
      : call_(call),
        layer_(*call.layer),
        shapeIndex_(gpuShapeOf(layer_.kv)),
        shape_(cuda::shapeAt(shapeIndex_)) {
    const int rows = gpuTileRows(layer_.kv);
    const Plan plan = makePlan(layer_, call.runs, call.causal,
                               {.threads = mostBlocks(),
                                .tilesPerThread = 2,
                                .leastRows = rows,
                                .mostRows = rows,
                                .rowStep = cuda::kWarpRows,
                                .runBytes = 1});
    parts_ = plan.parts;
    for (const Run& run : call.runs) addTable(run);
    for (const PlannedToken& token : plan.tokens)
      tokens_.push_back(
          {token.index, {token.visible.begin, token.visible.end}, token.firstPart, token.parts});
    for (const Tile& tile : plan.tiles) addTile(tile);
    for (const Tile& tile : plan.laterTiles) addTile(tile);

    first_ = std::span(tiles_).first(plan.tiles.size());
    merged_ = std::span(tiles_).subspan(plan.tiles.size());
    last_ = {merged_.begin(), std::ranges::partition(merged_, [](const cuda::Tile& tile) {
                                return !tile.keys.empty();
                              }).begin()};
    putLongestFirst(first_);
    putLongestFirst(last_);
  }

  // The call's tokens are those of its tensors from `firstToken` on.
  void run(int firstToken, const Workers& workers) const {
    std::vector<float> sinks(layer_.sinks.size());
    std::ranges::transform(layer_.sinks, sinks.begin(), toBase2);
    const Span tokens{firstToken, firstToken + static_cast<int>(tokens_.size())};
    const size_t blocks = std::min<size_t>(mostBlocks(), tiles_.size());
    cuda::Queue queue;
    cuda::Attention work{
        .tiles = queue.put(std::span(tiles_)),
        .tileCount = 0,
        .tokens = queue.put(std::span(tokens_)),
        .tables = queue.put(std::span(tables_)),
        .pages = call_.pages.base,
        .pageStride = call_.pages.stride,
        .q = uploadQueries(queue, call_, tokens, workers),
        .sinks = queue.put<float>(sinks),
        .parts = queue.scratch<float>(parts_ * layer_.queryHeads * cuda::partFloats(shape_.valueDim)),
        .totals = queue.scratch<float>(2 * blocks * shape_.mostRows() * shape_.valueDim),
        .out = queue.scratch<float>(tokens_.size() * layer_.queryHeads * shape_.valueDim),
        .segments = layer_.segments(),
        .queryHeads = layer_.queryHeads,
        .groupSize = layer_.groupSize(),
        .scale = toBase2(layer_.scale),
        .softcap = softcapInBase2(layer_),
        .quantisedKeys = layer_.kv.keyType == KvType::kQ8_0,
        .quantisedValues = layer_.kv.valueType == KvType::kQ8_0,
        .valueInKey = layer_.kv.valueInKey,
        .sparse = layer_.isSparse(),
    };
    const auto launchAll = [&] {
      const cuda::KernelKind products = gpu().wgmma ? cuda::KernelKind::kWgmma : cuda::KernelKind::kMma;
      launch(queue, products, first_, work);
      launch(queue, cuda::KernelKind::kMerge, merged_, work);
      launch(queue, products, last_, work);
    };
    checkCancelled(call_.cancelled);
    call_.kernelMs == nullptr ? launchAll() : void(*call_.kernelMs = queue.time(launchAll));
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
    // Rows of different sequences share a tile only where they all see every key.
    const cuda::KeySpan seen{
        std::max(tile.keys.begin, tokens_[tile.firstRow / group].visible.first),
        std::min(tile.keys.end, tokens_[(tile.firstRow + tile.rows - 1) / group].visible.end)};
    tiles_.push_back({tableOf_.at(tile.pages),
                      static_cast<int>(tile.firstRow / group),
                      static_cast<int>(tile.firstRow % group),
                      tile.rows,
                      tile.kvHeads.begin,
                      {tile.keys.begin, tile.keys.end},
                      seen,
                      tile.part,
                      tile.kind});
  }

  // The plan keeps one head's tiles together, so that they find its keys in the GPU's cache. Sorting a few
  // rounds at a time keeps most of that.
  static void putLongestFirst(std::span<cuda::Tile> tiles) {
    const size_t atOnce = size_t{8} * mostBlocks();
    for (size_t first = 0; first < tiles.size(); first += atOnce) {
      std::ranges::stable_sort(tiles.subspan(first, std::min(atOnce, tiles.size() - first)), {},
                               [](const cuda::Tile& tile) { return tile.seen.first - tile.seen.end; });
    }
  }

  void launch(cuda::Queue& queue, cuda::KernelKind kind, std::span<const cuda::Tile> tiles,
              cuda::Attention work) const {
    if (tiles.empty()) return;
    work.tiles += tiles.data() - tiles_.data();
    work.tileCount = static_cast<int>(tiles.size());
    const int rows = std::ranges::max(tiles, {}, &cuda::Tile::rows).rows;
    cuda::Launch launch{kind,
                        shapeIndex_,
                        layer_.kv.keyType == KvType::kBf16,
                        std::min(work.tileCount, mostBlocks()),
                        cuda::WgmmaLayout::kThreads,
                        cuda::WgmmaLayout::kSharedBytes};
    if (kind == cuda::KernelKind::kMerge) {
      launch.blocks = work.tileCount * rows;
      launch.threads = shape_.valueDim / 2;
      launch.sharedBytes = 0;
    } else if (kind == cuda::KernelKind::kMma) {
      // Warps without rows still help to copy.
      launch.threads = cuda::kGroupThreads * (2 * rows > shape_.mostRows() ? 2 : 1);
      launch.sharedBytes = cuda::MmaLayout{shape_}.sharedBytes(layer_.kv.valueInKey, rows);
    }
    queue.attend(launch, work);
  }

  const AttendCall& call_;
  const Layer& layer_;
  int shapeIndex_;
  cuda::Shape shape_;
  size_t parts_;
  std::vector<cuda::Token> tokens_;
  std::vector<cuda::Tile> tiles_;
  std::span<cuda::Tile> first_;   // those that need no parts
  std::span<cuda::Tile> merged_;  // the others
  std::span<cuda::Tile> last_;    // those of the others that have keys of their own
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
  int rows = shape.mostRows();
  if (gpu().wgmma) return rows;
  while (rows >= cuda::kWarpRows &&
         cuda::MmaLayout{shape}.sharedBytes(kv.valueInKey, rows) > gpu().sharedBytes)
    rows /= 2;
  return rows < cuda::kWarpRows ? 0 : rows;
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
  AttendCall slice = call;
  slice.runs = runs;
  GpuCall(slice).run(tokens.front().index, workers);
  const float zeros[kMaxHeadDim] = {};
  for (const Selection& token : tokens) {
    for (int head = 0; token.keys.empty() && head < call.out.heads; ++head)
      storeHead(*call.layer->kernel.target, zeros, call.out, token.index, head);
  }
}

}  // namespace pagewise
