#include "cpu/matrix_product.h"

#include <algorithm>
#include <array>

namespace pagewise::cpu {
namespace {

// Of a strip's block, in either type.
constexpr size_t kWeightBlockBytes = 144;
constexpr int kBlocksPerRounding = 512;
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
  // The first token of a task's tile, and how many it has.
  const auto tileOf = [&](size_t task) {
    const size_t first = task % tiles * kMatrixTileTokens;
    return std::pair(first, std::min<int>(kMatrixTileTokens, tokens.count - static_cast<int>(first)));
  };

  const int blocksEach = kBlocksPerRounding / tileOf(0).second;
  const auto round = [&](size_t task) {
    const auto [first, count] = tileOf(task);
    const int block = static_cast<int>(task / tiles) * blocksEach;
    for (int i = 0; i < count; ++i) {
      kernel.round(tokens.inputs + ((first + i) * blocks + block) * kInputBlockColumns,
                   std::min(blocksEach, blocks - block), rounded + first * blocks + block * count + i, count);
    }
  };

  // In pairs, which fill a cache line of the outputs. The tiles of one range of strips are neighbouring tasks,
  // so that its weights come from memory once.
  const int stripsEach =
      std::min(kMostStripsPerTask, 2 * partsOf(strips, 2 * partsOf(kTasksPerThread * threads, tiles)));
  const auto multiply = [&](size_t task) {
    const auto [first, count] = tileOf(task);
    const size_t strip = task / tiles * stripsEach;
    kernel.multiply[static_cast<int>(matrix.type)]({
        .weights = matrix.data + strip * blocks * kWeightBlockBytes,
        .strips = std::min(stripsEach, strips - static_cast<int>(strip)),
        .blocks = blocks,
        .tokens = count,
        .inputs = rounded + first * blocks,
        .outputs = tokens.outputs + first * matrix.rows + strip * kStripRows,
        .outputStride = static_cast<size_t>(matrix.rows),
    });
  };

  const std::array stages{Stage::of(size_t{1} * tiles * partsOf(blocks, blocksEach), round),
                          Stage::of(size_t{1} * tiles * partsOf(strips, stripsEach), multiply, 1)};
  executor.run(stages, threads);
}

}  // namespace pagewise::cpu
