#include "llama/small_budget.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace pagewise::llama {
namespace {

constexpr int kKept = 2;
// Of a token's largest score. Both sides keep the keys in f16, which moves a score by about a tenth of this.
constexpr float kCloseShare = 0.01F;

}  // namespace

int giveSmallBudgets(std::vector<LayerRequest>& layers) {
  int tokens = 0;
  for (LayerRequest& layer : layers) {
    std::optional<Indexer>& indexer = layer.attention.indexer;
    if (!indexer) continue;
    indexer->kept = std::min(indexer->kept, kKept);
    tokens = std::max(tokens, (2 * kKept + 1) * indexer->blockSize - 2 + kSelectingTokens);
  }
  return tokens;
}

bool picksKeys(const Node& node) {
  return node.op == GGML_OP_TOP_K && node.src[0]->op == GGML_OP_LIGHTNING_INDEXER;
}

// A candidate that a token cannot see has a score of -∞, and the mask passes over a pick of -1.
std::vector<bool> cutToSmallBudget(Node& picks) {
  const Node& scores = *picks.src[0];
  const int64_t kept = std::min<int64_t>(kKept, picks.ne[0]);
  std::vector<bool> closeCalls;
  std::vector<int32_t> order(scores.ne[0]);
  for (int64_t token = 0; token < elementsOf(picks) / picks.ne[0]; ++token) {
    const float* score = rowOf<float>(scores, token);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + kept + 1, std::greater<>(),
                              [&](int i) { return score[i]; });
    std::fill_n(rowOf<int32_t>(picks, token), picks.ne[0], -1);
    std::copy_n(order.begin(), kept, rowOf<int32_t>(picks, token));
    float largest = 0;
    for (const int32_t i : order) largest = std::max(largest, std::isinf(score[i]) ? 0 : std::abs(score[i]));
    closeCalls.push_back(score[order[kept - 1]] - score[order[kept]] <= kCloseShare * largest);
  }
  return closeCalls;
}

}  // namespace pagewise::llama
