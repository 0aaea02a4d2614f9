#include "cpu/backend/row_tile.h"

#include <algorithm>
#include <cstring>

namespace pagewise {
namespace {

constexpr size_t kFloatsPerLine = cpu::kLineBytes / sizeof(float);

size_t linesFor(int floats) { return (floats + kFloatsPerLine - 1) / kFloatsPerLine; }

}  // namespace

Scratch& Scratch::ofThread() {
  thread_local const auto scratch = std::make_unique<Scratch>();
  return *scratch;
}

void Scratch::prepare(cpu::Block& block, int rows, int keyDim) {
  block.keyDim = keyDim;
  block.rows = rows;
  block.visible = visible;
  // One line of padding keeps rows of a power-of-two size out of each other's cache sets.
  block.queryStride = (linesFor(keyDim) + 1) * kFloatsPerLine;
  block.queries = queries.reserve(kTileRows * block.queryStride);
  block.scores = scores;
  block.maxima = maxima;
  block.sums = sums;
  block.rescales = rescales;
  block.stage = stage.reserve(cpu::kStageBytes);
}

size_t RowTile::partialStride(const Layer& layer) { return 1 + linesFor(layer.kv.valueDim); }

RowTile::RowTile(const Layer& layer, int rowsPerHead, int heads)
    : layer_(layer),
      softmax_(layer.target->softmax),
      scratch_(Scratch::ofThread()),
      rows_(rowsPerHead * heads),
      stride_(partialStride(layer)),
      width_(static_cast<int>((stride_ - 1) * kFloatsPerLine)),
      segment_(scratch_.segment.reserve(kTileRows * stride_)),
      total_(scratch_.total.reserve(kTileRows * stride_)),
      current_(segment_) {
  scratch_.prepare(block_, rowsPerHead, layer.kv.keyDim);
  block_.valuesAt = layer.kv.keyBytes();
  block_.valueDim = layer.kv.valueDim;
  block_.scale = toBase2(layer.scale);
  block_.softcap = softcapInBase2(layer);
  block_.outputStride = stride_ * kFloatsPerLine;
  for (int row = 0; row < rows_; ++row) total(row).sum = 0;
}

cpu::Block& RowTile::block(int head) {
  const size_t row = size_t{1} * head * block_.rows;
  block_.queries = scratch_.queries.data() + row * block_.queryStride;
  block_.maxima = scratch_.maxima + row;
  block_.sums = scratch_.sums + row * cpu::kMaxLanes;
  block_.outputs = reinterpret_cast<float*>(current_ + row * stride_ + 1);
  return block_;
}

void RowTile::packQuery(int row, const Tensor& q, int token, int head) {
  float scratch[kMaxHeadDim];
  const float* query = loadHead(*layer_.target, q, token, head, scratch);
  if (layer_.keyRotation != 0) {
    if (query != scratch) std::copy_n(query, layer_.kv.keyDim, scratch);
    layer_.target->rotate(scratch, layer_.kv.keyDim, layer_.keyRotation);
    query = scratch;
  }
  layer_.kernel.keys.packQuery(block(row / block_.rows), row % block_.rows, query);
}

void RowTile::attendSlices() const {
  const Kernel& kernel = layer_.kernel;
  const int slices = (block_.rows + kSliceRows - 1) / kSliceRows;
  // Register tiles have 6 rows.
  const int rowsEach = (block_.rows + 6 * slices - 1) / (6 * slices) * 6;
  // Even the shortest slice must not look like a decode, whose kernels read `ranges` in their own way.
  static_assert(kSliceRows + 1 - (kSliceRows + 12) / 12 * 6 > cpu::kStreamingRows);
  cpu::Block slice = block_;
  for (int i = 0; i < slices; ++i) {
    slice.rows = std::min(rowsEach, block_.rows - i * rowsEach);
    slice.ranges.count = block_.ranges.count * (i + 1) / slices - block_.ranges.count * i / slices;
    kernel.keys.score(slice);
    kernel.values.softmaxBlock(slice);
    kernel.values.accumulate(slice);
    const auto rows = static_cast<size_t>(slice.rows);
    slice.ranges.starts += slice.ranges.count;
    slice.visible += rows;
    slice.queries += rows * slice.queryStride;
    slice.maxima += rows;
    slice.sums += rows * cpu::kMaxLanes;
    slice.outputs += rows * slice.outputStride;
  }
}

void RowTile::beginSegment(bool intoTotal) {
  current_ = intoTotal ? total_ : segment_;
  std::memset(current_, 0, rows_ * stride_ * sizeof(cpu::Partial));
  std::fill_n(scratch_.sums, rows_ * cpu::kMaxLanes, 0.0F);
  std::fill_n(scratch_.maxima, rows_, cpu::kNoMaximum);
}

void RowTile::endSegment() const {
  for (int row = 0; row < rows_; ++row) {
    current_[row * stride_].maximum = scratch_.maxima[row];
    current_[row * stride_].sum = softmax_.total(scratch_.sums + row * cpu::kMaxLanes);
  }
}

void RowTile::copy(const cpu::Partial& from, cpu::Partial& to) const {
  std::memcpy(&to, &from, stride_ * sizeof(cpu::Partial));
}

void RowTile::finish(int row, int token, int head, const OutTensor& out) const {
  float scratch[kMaxHeadDim];
  float* values = out.type == KvType::kF32 ? out.floatsAt(token, head) : scratch;
  const int dim = layer_.kv.valueDim;
  const float sink = layer_.sinks.empty() ? cpu::kNoMaximum : toBase2(layer_.sinks[head]);
  if (total(row).sum == 0 || !softmax_.finish(total(row), sink, dim, values)) failOverflow(token, head);
  if (layer_.valueRotation != 0) layer_.target->rotate(values, dim, layer_.valueRotation);
  if (values == scratch) writeHead(*layer_.target, values, out, token, head);
}

}  // namespace pagewise
