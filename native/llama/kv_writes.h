// Finds the keys and values that belong to an attention node.
#pragma once

#include <algorithm>
#include <vector>

#include "llama/nodes.h"

namespace pagewise::llama {

// The operands of GGML_OP_FLASH_ATTN_EXT. q, k and v are [dim, tokens, heads].
enum Operand : uint8_t { kQ, kK, kV, kMask, kSinks };

// llama.cpp writes K and V to its cache, and then attends over the cache. pagewise reads the new rows at the
// attention node instead. But ggml may reuse their memory once they are written, so they are intact there
// only if nothing else is computed in between.
class KvWrites {
 public:
  static bool isWrite(const Node& node) { return node.op == GGML_OP_SET_ROWS && isInMemory(node); }

  // Call this with each node that computes, in the graph's order.
  void see(Node& node) {
    if (isWrite(node)) {
      writes_.push_back(&node);
    } else {
      writes_.clear();
    }
  }

  // The write to this view's tensor, if only writes have come since. Its first source has the rows.
  Node* latestTo(const Node& view) const {
    const auto found = std::ranges::find(writes_, &rootOf(view), &Node::view_src);
    return found == writes_.end() ? nullptr : *found;
  }

 private:
  std::vector<Node*> writes_;
};

}  // namespace pagewise::llama
