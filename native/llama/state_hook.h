// Makes a graph keep its recurrent state in pagewise's pages.
//
// In every pass llama.cpp gathers each state from its own memory, and later copies the new state back. Those
// two nodes are redirected to the step's previous and next state, so the state is copied no more often.
#pragma once

#include "cache/step.h"
#include "llama/layout.h"

namespace pagewise::llama {

class StateHook {
 public:
  explicit StateHook(const std::vector<StateTensor>& tensors);

  void begin(Step& step, size_t rows);
  // For each node that computes.
  void visit(Node& node);

 private:
  struct State : StateTensor {
    // By row. A new sequence has no previous state.
    std::vector<const std::byte*> previous = {};
    std::vector<std::byte*> next = {};

    void readPrevious(size_t row, std::byte* to, int thread, int threads) const;
  };

  static void gather(Node* node, int thread, int threads, void* data);
  static void restore(Node* node, int thread, int threads, void* data);
  static void keep(Node* node, int thread, int threads, void* data);
  State* stateOf(const Node& view);

  std::vector<State> states_;
};

}  // namespace pagewise::llama
