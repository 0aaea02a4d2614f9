#include "llama/indexer.h"

#include "llama/metadata.h"
#include "llama/rope.h"

namespace pagewise::llama {
namespace {

// A block's key is the mean of its members', normalised, times a gain, and rotated.
bool readPooling(const Node& blockKeys, Indexer& indexer) {
  const Node& rope = producerOf(blockKeys);
  const std::optional<TextRotation> rotation = readTextRotation(rope);
  if (!rotation) return false;
  const Node& gained = producerOf(*rope.src[0]);
  if (gained.op != GGML_OP_MUL) return false;
  const Node& norm = *gained.src[0];
  const Node& gain = *gained.src[1];
  if (norm.op != GGML_OP_RMS_NORM || norm.src[0]->op != GGML_OP_SCALE || !isWeights(gain) ||
      !hasFloatRows(gain) || elementsOf(gain) != indexer.dim) {
    return false;
  }
  indexer.normEpsilon = floatParam(norm, 0);
  indexer.normGain.assign(rowOf<float>(gain, 0), rowOf<float>(gain, 0) + indexer.dim);
  indexer.invFreq = rotation->invFreq;
  for (size_t i = 0; i < 2 * indexer.invFreq.size(); ++i) indexer.normGain.at(i) *= rotation->gain;
  return true;
}

}  // namespace

std::optional<Indexer> readIndexer(const Context& context, const SelectionNodes& nodes, const Node& newKeys,
                                   const Node* blockKeys) {
  const Node& q = *nodes.scores->src[kIndexQ];
  const Node& weights = *nodes.scores->src[kIndexWeights];
  const Node* members = nodes.mask->src[kBlockMembers];
  const Node* tail = nodes.mask->src[kTail];
  if (!hasFloatRows(newKeys) || !api().ggml_is_contiguous(&q) || !api().ggml_is_contiguous(&weights))
    return {};

  Indexer indexer{.heads = static_cast<int>(q.ne[1]), .dim = static_cast<int>(q.ne[0])};
  if (nodes.poolsKeys()) {
    if (blockKeys == nullptr || members == nullptr || tail == nullptr) return {};
    indexer.kind = Indexer::Kind::kQsa;
    indexer.blockSize = static_cast<int>(members->ne[0]);
    // A row is a token's raw key, and room for a block's. All heads have one weight.
    if (newKeys.ne[0] != 2 * q.ne[0] || tail->ne[0] != members->ne[0] - 1 || weights.op != GGML_OP_FILL ||
        !(floatParam(weights, 0) > 0) || !readPooling(*blockKeys, indexer)) {
      return {};
    }
  } else if (blockKeys != nullptr || members != nullptr || tail != nullptr || newKeys.ne[0] != q.ne[0]) {
    return {};
  }

  // The graph shows the budget only if llama.cpp's cache, which here holds one pass, has more candidates.
  const int64_t kept =
      readSetting(context.model(), "attention.indexer.top_k").value_or(0) / indexer.blockSize;
  if (nodes.picks->ne[0] != std::min(kept, nodes.scores->ne[0])) return {};
  indexer.kept = static_cast<int>(std::min<int64_t>(kept, kMaxTokens));
  return indexer;
}

}  // namespace pagewise::llama
