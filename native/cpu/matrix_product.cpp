#include "cpu/matrix_product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/features.h"

namespace pagewise::cpu {
namespace {

constexpr int kSlicesPerRounding = 32;
constexpr int kTasksPerThread = 4;
// A task's first bytes have not been prefetched, so few tokens, which wait for memory, take long tasks.
constexpr int kMostBandsTimesTokens = 256;

}  // namespace

void MatrixStack::pack(size_t band, std::byte* to) const {
  WeightRows rows = first;
  rows.data += band / bands() * stride;
  packBand(kernel->format, rows, static_cast<int>(band % bands()), to);
}

// A counting sort by matrix.
void MatrixProduct::arrange(std::span<const Token> tokens, int matrices) {
  places_.assign(matrices, 0);
  for (const Token& token : tokens) ++places_[token.matrix];
  tiles_.clear();
  for (int matrix = 0, first = 0; matrix < matrices; ++matrix) {
    int left = std::exchange(places_[matrix], first);
    const bool isAlone = left <= kMatrixTileTokens;
    for (int tiles = partsOf(left, kMatrixTileTokens); tiles > 0; --tiles) {
      // Of about one size, since a last tile of a few tokens would unpack all weights for little.
      const int count = std::min(left, partsOf(left, tiles * kTileTokens) * kTileTokens);
      tiles_.push_back({matrix, first, count, isAlone});
      first += count;
      left -= count;
    }
  }
  inputs_.resize(tokens.size());
  outputs_.resize(tokens.size());
  for (const Token& token : tokens) {
    const int place = places_[token.matrix]++;
    inputs_[place] = token.input;
    outputs_[place] = token.output;
  }
}

std::byte* MatrixProduct::roundedOf(const MatrixStack& matrices, const Tile& tile) const {
  return rounded_.data() +
         matrices.kernel->inputBytes * tile.first * partsOf(matrices.first.columns, kSliceColumns);
}

void MatrixProduct::round(const MatrixStack& matrices, const Tile& tile, int firstSlice, int endSlice) const {
  const WeightKernel& kernel = *matrices.kernel;
  const int columns = matrices.first.columns;
  const int wholeEnd = std::min(endSlice, columns / kSliceColumns);
  const size_t stride = kernel.inputBytes * tile.tokens;
  for (int token = 0; token < tile.tokens; ++token) {
    const float* input = inputs_[tile.first + token];
    std::byte* to = roundedOf(matrices, tile) + token * kernel.inputBytes;
    kernel.round(input + firstSlice * kSliceColumns, wholeEnd - firstSlice, to + firstSlice * stride, stride);
    if (wholeEnd == endSlice) continue;
    std::array<float, kSliceColumns> padded{};
    std::copy(input + wholeEnd * kSliceColumns, input + columns, padded.begin());
    kernel.round(padded.data(), 1, to + wholeEnd * stride, stride);
  }
}

void MatrixProduct::multiply(const MatrixStack& matrices, const Tile& tile, int firstBand,
                             int endBand) const {
  // It makes a decode 9% faster on a Zen 5. It has not been timed on Intel's CPUs, which treat the hint
  // otherwise.
  const bool streams = features().amd && matrices.packed != nullptr && tile.isAlone;
  const auto onBands = [&](const std::byte* weights, int first, int end) {
    matrices.kernel->multiply({
        .weights = weights,
        .rows = std::min(end * kBandRows, matrices.rowsComputed()) - first * kBandRows,
        .blocks = partsOf(matrices.first.columns, matrices.kernel->format.blockColumns),
        .tokens = tile.tokens,
        .inputs = roundedOf(matrices, tile),
        .outputs = &outputs_[tile.first],
        .firstRow = first * kBandRows,
        .streams = streams,
    });
  };
  const size_t bandsBefore = size_t{1} * tile.matrix * matrices.bands();
  if (matrices.packed != nullptr)
    return onBands(matrices.packed + (bandsBefore + firstBand) * matrices.bandBytes(), firstBand, endBand);
  AlignedBuffer<std::byte> packed;
  for (int band = firstBand; band < endBand; ++band) {
    matrices.pack(bandsBefore + band, packed.reserve(matrices.bandBytes()));
    onBands(packed.data(), band, band + 1);
  }
}

void MatrixProduct::run(const MatrixStack& matrices, std::span<const Token> tokens, bool hasSameInputs,
                        Executor& executor, int threads) {
  if (tokens.empty()) return;
  const WeightKernel& kernel = *matrices.kernel;
  const bool isRounded = std::exchange(roundedBy_, nullptr) == kernel.round && hasSameInputs;
  arrange(tokens, matrices.count);
  const int tiles = static_cast<int>(tiles_.size());

  const int slices = partsOf(matrices.first.columns, kSliceColumns);
  const int roundingsEach = isRounded ? 0 : partsOf(slices, kSlicesPerRounding);
  rounded_.reserve(tokens.size() * slices * kernel.inputBytes);
  const auto rounding = [&](size_t task) {
    const int first = static_cast<int>(task % roundingsEach) * kSlicesPerRounding;
    round(matrices, tiles_[task / roundingsEach], first, std::min(first + kSlicesPerRounding, slices));
  };

  // The tiles of one range of bands are neighbouring tasks, so that its weights come from memory once.
  const int bands = partsOf(matrices.rowsComputed(), kBandRows);
  const int mostBands = kMostBandsTimesTokens / partsOf(static_cast<int>(tokens.size()), tiles);
  const int ranges =
      std::min(bands, std::max(partsOf(kTasksPerThread * threads, tiles), partsOf(bands, mostBands)));
  const auto product = [&](size_t task) {
    const auto bandAt = [&](size_t range) { return static_cast<int>(range * bands / ranges); };
    multiply(matrices, tiles_[task % tiles], bandAt(task / tiles), bandAt(task / tiles + 1));
  };

  const std::array stages{Stage::of(size_t{1} * tiles * roundingsEach, rounding),
                          Stage::of(size_t{1} * tiles * ranges, product, 1)};
  executor.run(stages, threads);
  roundedBy_ = kernel.round;
}

}  // namespace pagewise::cpu
