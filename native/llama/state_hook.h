// Makes a graph keep its recurrent state in pagewise's pages.
//
// In every pass llama.cpp gathers each state from its own memory, and later copies the new state back. Those
// two nodes are redirected to the step's previous and next state, so the state is copied no more often. A
// pass of one row does not even gather: it reads the previous state where it lies. pagewise's delta rule
// needs neither node, for any number of rows.
#pragma once

#include "cache/step.h"
#include "llama/layout.h"

namespace pagewise::llama {

class StateHook {
 public:
  explicit StateHook(const std::vector<StateTensor>& tensors);

  void begin(Step& step, size_t rows);
  void visit(Node& node);

 private:
  struct State : StateTensor {
    // By row.
    std::vector<const std::byte*> previous = {};
    std::vector<std::byte*> next = {};
    const cpu::Target* target = nullptr;  // of the delta rule that has this state

    void readPrevious(size_t row, std::byte* to, int thread, int threads) const;
  };

  static void gather(Node* node, int thread, int threads, void* data);
  static void fillTensor(Node* node, int thread, int threads, void* data);
  static void writeNext(Node* node, int thread, int threads, void* data);
  static void deltaRule(Node* node, int thread, int threads, void* data);
  static bool passToDeltaRule(Node& copy, State& state);
  // Never runs. It marks a gathering node whose data is the previous state itself.
  static void borrow(Node* /*node*/, int /*thread*/, int /*threads*/, void* /*data*/) {}
  State* stateOf(const Node& view);
  void rewrite(Node& node);

  std::vector<State> states_;
  std::vector<std::byte> zeros_;  // any state of a new sequence
};

}  // namespace pagewise::llama
