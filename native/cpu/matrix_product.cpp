#include "cpu/matrix_product.h"

#include <algorithm>
#include <array>

namespace pagewise::cpu {
namespace {

// Their rounded blocks fill whole cache lines.
constexpr int kTokensPerRounding = 8;
static_assert(kMatrixTileTokens % kTokensPerRounding == 0);
constexpr int kTasksPerThread = 4;
constexpr int kMostStripsPerTask = 32;

int partsOf(int count, int size) { return (count + size - 1) / size; }

}  // namespace

void MatrixProduct::run(const MatrixKernel& kernel, const Matrix& matrix, const Tokens& tokens,
                        Executor& executor, int threads) {
  const int blocks = matrix.columns / kInputBlockColumns;
  const int strips = matrix.rows / kStripRows;
  const int tiles = partsOf(tokens.count, kMatrixTileTokens);
  InputBlock* const rounded = rounded_.reserve(size_t{1} * tokens.count * blocks);
  // The first token of a tile, and how many it has.
  const auto tileOf = [&](size_t tile) {
    const size_t first = tile * kMatrixTileTokens;
    return std::pair(first, std::min<int>(kMatrixTileTokens, tokens.count - static_cast<int>(first)));
  };

  const auto round = [&](size_t task) {
    const size_t begin = task * kTokensPerRounding;
    const auto [first, count] = tileOf(begin / kMatrixTileTokens);
    for (size_t token = begin; token < std::min(begin + kTokensPerRounding, first + count); ++token) {
      kernel.round(tokens.inputs + token * matrix.columns, blocks, rounded + first * blocks + token - first,
                   count);
    }
  };

  // In pairs, which fill a cache line of the outputs. The tiles of one range of strips are neighbouring
  // tasks, so that its weights come from memory once.
  const int stripsEach =
      std::min(kMostStripsPerTask, 2 * partsOf(strips, 2 * partsOf(kTasksPerThread * threads, tiles)));
  const auto multiply = [&](size_t task) {
    const auto [first, count] = tileOf(task % tiles);
    const size_t strip = task / tiles * stripsEach;
    kernel.multiply[static_cast<int>(matrix.type)]({
        .weights = matrix.data + strip * blocks * stripBlockBytes(matrix.type),
        .strips = std::min(stripsEach, strips - static_cast<int>(strip)),
        .blocks = blocks,
        .tokens = count,
        .inputs = rounded + first * blocks,
        .outputs = tokens.outputs + first * matrix.rows + strip * kStripRows,
        .outputStride = static_cast<size_t>(matrix.rows),
    });
  };

  const std::array stages{Stage::of(partsOf(tokens.count, kTokensPerRounding), round),
                          Stage::of(size_t{1} * tiles * partsOf(strips, stripsEach), multiply, 1)};
  executor.run(stages, threads);
}

}  // namespace pagewise::cpu
