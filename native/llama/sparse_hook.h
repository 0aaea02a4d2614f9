// Takes a graph's selection of keys out of it, and gives the step what its own indexer needs.
//
// A sparse layer's graph computes between its writes to the cache and its attention, so ggml may have reused
// the memory of the new rows by then. The nodes that take them are replaced by ones that keep a copy.
#pragma once

#include <unordered_map>

#include "attention/queries.h"
#include "llama/layout.h"
#include "llama/selection_nodes.h"

namespace pagewise::llama {

class SparseHook {
 public:
  SparseHook(Context& context, const Layout& layout);
  SparseHook(const SparseHook&) = delete;
  SparseHook& operator=(const SparseHook&) = delete;

  void begin() { flow_ = flowAtStart_; }
  // For every node but attention.
  void visit(Node& node);

  // These describe the sparse layer whose attention is being computed, and last until the next one's.
  KvInput newRows(const LayerSpec& layer) const;
  // For so many tokens. If they are fewer than the graph has given the indexer, they are `outputs`.
  void addSelection(const LayerSpec& layer, size_t tokens, std::span<const int64_t> outputs,
                    QueryInput& queries);

 private:
  struct Copy {
    SparseHook* hook;
    std::vector<float>* to;
    int64_t columns;
  };

  static void copyRows(Node* node, int thread, int threads, void* data);
  static void copyQueries(Node* node, int thread, int threads, void* data);

  Context& context_;
  std::unordered_map<const Node*, Copy> copies_;  // by the tensor that is written
  IndexKeyFlow flowAtStart_;
  IndexKeyFlow flow_;
  bool sharesSelections_ = false;

  std::vector<float> keys_;
  std::vector<float> values_;
  std::vector<float> indexKeys_;
  std::vector<float> indexQ_;
  std::vector<float> indexWeights_;
  std::vector<int32_t> selected_;  // by the latest indexer
  size_t selectedWidth_ = 0;
};

}  // namespace pagewise::llama
