#include "attention/index_keys.h"

#include <algorithm>
#include <cmath>

#include "attention/tensor_checks.h"
#include "cpu/row_bytes.h"

namespace pagewise {
namespace {

constexpr int kBlocksPerTask = 64;

void encode(const Layer& layer, const float* key, std::byte* to) {
  EncodedRow row;
  layer.target->encoders[static_cast<int>(layer.indexType())](
      key, {cpu::Role::kKey, layer.indexType(), layer.indexer->dim}, row);
  cpu::packRow(layer.indexType(), layer.indexer->dim, row, to);
}

void deriveBlockKey(const Layer& layer, LayerPages pages, const PageId* table, int block) {
  const Indexer& indexer = *layer.indexer;
  const cpu::RowFormat format{cpu::Role::kKey, layer.indexType(), indexer.dim, true};
  const int first = block * indexer.blockSize;
  const int last = first + indexer.blockSize - 1;
  double key[kMaxHeadDim];
  float values[kMaxHeadDim];
  std::fill_n(key, indexer.dim, 0.0);
  for (int position = first; position <= last; ++position) {
    EncodedRow row;
    cpu::extractRow(format, pages.at(table[position / kPageTokens]) + layer.indexKeyAt(0),
                    position % kPageTokens, row);
    cpu::decodeRow(format, row, values);
    for (int i = 0; i < indexer.dim; ++i) key[i] += values[i];
  }
  double squares = 0;
  for (int i = 0; i < indexer.dim; ++i) {
    key[i] /= indexer.blockSize;
    squares += key[i] * key[i];
  }
  const double norm = std::sqrt(squares / indexer.dim + indexer.normEpsilon);
  for (int i = 0; i < indexer.dim; ++i) key[i] = norm == 0 ? 0 : key[i] / norm * indexer.normGain[i];
  const size_t pairs = indexer.invFreq.size();
  for (size_t i = 0; i < pairs; ++i) {
    const double cosine = std::cos(first * indexer.invFreq[i]);
    const double sine = std::sin(first * indexer.invFreq[i]);
    const double rotated = key[i] * cosine - key[i + pairs] * sine;
    key[i + pairs] = key[i] * sine + key[i + pairs] * cosine;
    key[i] = rotated;
  }
  const double largest = infoOf(format.type).largest;
  for (int i = 0; i < indexer.dim; ++i) values[i] = static_cast<float>(std::clamp(key[i], -largest, largest));
  encode(layer, values, pages.at(table[last / kPageTokens]) + layer.candidateAt(last % kPageTokens));
}

}  // namespace

void writeIndexKeys(const Layer& layer, LayerPages pages, std::span<const Run> runs,
                    std::span<const float> keys, const Workers& workers) {
  const Tensor view = Tensor(keys).shaped(1, layer.indexer->dim);
  const KvTypeInfo type = infoOf(layer.indexType());
  size_t token = 0;
  for (const Run& run : runs) {
    checkValues(*layer.target, "index.k", view, token, run.count, type.largest, type.name);
    for (int position = run.start; position < run.end(); ++position, ++token) {
      encode(layer, view.floatsAt(token),
             pages.at(run.pages[position / kPageTokens]) + layer.indexKeyAt(position % kPageTokens));
    }
    deriveBlockKeys(layer, pages, run, workers);
  }
}

void deriveBlockKeys(const Layer& layer, LayerPages pages, const Run& run, const Workers& workers) {
  if (!layer.indexer || layer.indexer->kind != Indexer::Kind::kQsa) return;
  const int first = run.start / layer.indexer->blockSize;
  const int end = run.end() / layer.indexer->blockSize;
  workers.forEach((end - first + kBlocksPerTask - 1) / kBlocksPerTask, [&](size_t task) {
    const int begin = first + static_cast<int>(task) * kBlocksPerTask;
    for (int block = begin; block < std::min(begin + kBlocksPerTask, end); ++block)
      deriveBlockKey(layer, pages, run.pages, block);
  });
}

}  // namespace pagewise
