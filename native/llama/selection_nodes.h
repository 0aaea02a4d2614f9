// The nodes with which a graph selects the keys of sparse attention.
//
//   write of the indexer's keys ─ (pooling) ─ LIGHTNING_INDEXER ─ TOP_K ─ TOP_K_MASK ─ FLASH_ATTN_EXT
//
// Pooling is QSA's. Several layers may make their masks of one TOP_K, as GLM-5's do.
#pragma once

#include <optional>
#include <unordered_set>

#include "llama/kv_writes.h"

namespace pagewise::llama {

// The operands of GGML_OP_LIGHTNING_INDEXER and of GGML_OP_TOP_K_MASK.
enum ScoresOperand : uint8_t { kIndexQ, kIndexK, kIndexWeights, kIndexMask };
enum PicksOperand : uint8_t { kBaseMask, kPicks, kPickScores, kBlockMembers, kTail };

struct SelectionNodes {
  const Node* scores;
  const Node* picks;
  const Node* mask;

  // Nothing unless the attention's mask has the form above.
  static std::optional<SelectionNodes> of(const Node& attention) {
    if (attention.src[kMask] == nullptr) return {};
    const Node& mask = producerOf(*attention.src[kMask]);
    if (mask.op != GGML_OP_TOP_K_MASK) return {};
    const Node& picks = producerOf(*mask.src[kPicks]);
    if (picks.op != GGML_OP_TOP_K || picks.src[0]->op != GGML_OP_LIGHTNING_INDEXER) return {};
    return SelectionNodes{picks.src[0], &picks, &mask};
  }

  bool poolsKeys() const { return rootOf(*scores->src[kIndexK]).op == GGML_OP_GET_ROWS; }

  // The tensor in llama.cpp's memory that has the indexer's keys.
  const Node& indexKeys() const {
    const Node& keys = rootOf(*scores->src[kIndexK]);
    return poolsKeys() ? rootOf(*keys.src[0]) : keys;
  }
};

// Follows the indexers' keys through a graph. pagewise's indexer stands for all that is computed from them.
class IndexKeyFlow {
 public:
  void add(const Node& indexKeys) { reached_.insert(&indexKeys); }
  bool reaches(const Node& node) const { return reached_.contains(&rootOf(node)); }

  // Call this with each node that computes, in the graph's order, except for attention. It is false for the
  // write of a pass's new keys.
  bool follow(const Node& node) {
    const auto isReached = [&](const Node* source) { return source != nullptr && reaches(*source); };
    if (KvWrites::isWrite(node) ? !isReached(node.src[0]) : std::ranges::none_of(node.src, isReached))
      return false;
    reached_.insert(&rootOf(node));
    return true;
  }

 private:
  std::unordered_set<const Node*> reached_;
};

}  // namespace pagewise::llama
