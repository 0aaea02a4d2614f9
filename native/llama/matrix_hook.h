// Runs a graph's matrix products on pagewise's kernels.
#pragma once

#include "llama/context.h"
#include "llama/packed_weights.h"

namespace pagewise::llama {

class MatrixHook {
 public:
  MatrixHook(Context& context, PackedWeights* weights) : context_(context), weights_(weights) {}
  MatrixHook(const MatrixHook&) = delete;
  MatrixHook& operator=(const MatrixHook&) = delete;

  void visit(Node& node);
  // Names a product that was seen, and whose rounding may depend on the pass. Empty if there was none.
  const std::string& inexactBecause() const { return inexactBecause_; }

 private:
  // What decides a product's tokens.
  struct Inputs {
    const Node* values = nullptr;
    const Node* experts = nullptr;
    int64_t matrices[2] = {};

    bool operator==(const Inputs&) const = default;
  };

  void multiply(const Node& node, int threads);
  void listTokens(const Node& node);
  void listTokensOfExperts(const Node& node);

  Context& context_;
  PackedWeights* weights_;
  std::string inexactBecause_;

  cpu::MatrixProduct product_;
  std::vector<cpu::MatrixProduct::Token> tokens_;
  Inputs lastInputs_;
};

}  // namespace pagewise::llama
