// Runs llama.cpp's graph with a step of pagewise's cache in place of its attention and its memory.
#pragma once

#include "llama/kv_writes.h"
#include "llama/matrix_hook.h"
#include "llama/ngrams.h"
#include "llama/sparse_hook.h"
#include "llama/state_hook.h"

namespace pagewise::llama {

// llama.cpp runs a graph again when the next pass has the same shape, so a node is rewritten once, and holds
// nothing that belongs to one pass. A context that has been hooked can no longer run its own graphs.
class Hook final : public Observer {
 public:
  Hook(Context& context, const Layout& layout, PackedWeights* weights, const Ngrams* ngrams);
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;

  // The rows are the step's. Pass them to the context's `decode` next, with this as the observer.
  void begin(Step& step, std::span<const Row> rows);
  bool visit(Node& node) override;
  // Replaces only the operators that use nothing of the cache, and so leaves the context able to run its own
  // graphs.
  void replaceArithmetic(Node& node);
  MatrixHook& matrices() { return matrices_; }

  static bool isAttention(const Node& node);

 private:
  // What a rewritten attention node needs to know of its layer.
  struct Site {
    Hook* hook;
    int layer;
    bool stores;
    bool isSparse;
    bool onlyForLogits;
  };

  static void attend(Node* node, int thread, int threads, void* data);
  void rewrite(Node& node, Site& site);
  void attendOn(const Node& node, const Site& site, int threads);
  void attendForLogits(const Node& node, int layer, const KvInput& input, const Workers& workers);
  void attendWith(int layer, QueryInput queries, const KvInput& input, const Workers& workers);

  Context& context_;
  std::vector<Site> sites_;
  StateHook states_;
  SparseHook sparse_;
  NgramHook ngrams_;
  MatrixHook matrices_;
  const cpu::Target* target_;  // null where llama.cpp keeps its arithmetic

  // Of the present pass.
  Step* step_ = nullptr;
  int64_t tokens_ = 0;
  std::vector<int> outputs_;           // how many of each row's tokens want logits
  std::vector<int64_t> outputTokens_;  // their places in the pass
  size_t nextSite_ = 0;
  KvWrites writes_;
  Node* computedLast_ = nullptr;
};

}  // namespace pagewise::llama
