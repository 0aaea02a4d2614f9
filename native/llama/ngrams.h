// Hashed n-gram embeddings, as Qwen4-exp has. For each n from 2, a token takes some rows of a table, which a
// hash of its last n tokens chooses. llama.cpp hashes on the host, and finds a pass's earlier tokens in its
// own cache, which is empty here. So the rows of a pass's first tokens are chosen again.
#pragma once

#include "cache/step.h"
#include "llama/context.h"

namespace pagewise::llama {

class Ngrams {
 public:
  // Nothing if the model has none. The hash's constants are arrays, which are read from the file.
  static std::optional<Ngrams> read(const llama_model& model, const std::string& path);

  size_t heads() const { return sizes_.size(); }
  size_t longest() const { return multipliers_.size(); }
  // Writes a row for each head, for the last of these tokens.
  void hash(std::span<const Token> tokens, int32_t* rows) const;

 private:
  std::vector<uint64_t> multipliers_;  // by distance from the token
  std::vector<uint64_t> sizes_;        // of each head's part of the table
  std::vector<uint64_t> offsets_;
  Token end_ = 0;  // stands for itself and all tokens before it, and for those before the start
};

class NgramHook {
 public:
  explicit NgramHook(const Ngrams* ngrams) : ngrams_(ngrams) {}

  void begin(const Step& step, std::span<const Row> rows);
  // Throws UNSUPPORTED at the first product, if no node has taken the rows that llama.cpp should have chosen.
  void visit(Node& node);

 private:
  const Ngrams* ngrams_;           // null if the model has none
  std::vector<int32_t> expected_;  // llama.cpp's, until they have been found
  std::vector<int32_t> wanted_;
};

}  // namespace pagewise::llama
