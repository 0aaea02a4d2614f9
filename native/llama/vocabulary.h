// The tokenizer in a GGUF file.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llama/abi.h"

namespace pagewise::llama {

class Vocabulary {
 public:
  struct Info {
    std::optional<std::string> chatTemplate;
    int bosToken = -1;
    int eosToken = -1;
    bool addsBos = false;
    std::vector<int32_t> stopTokens;
    std::vector<int32_t> controlTokens;  // which only `parseSpecial` makes
    std::vector<int32_t> suppressedTokens;
  };

  // It never changes, so any thread may use it while the model runs.
  explicit Vocabulary(std::shared_ptr<const llama_model> model);

  // False for a file that has weights but no tokenizer. The other members then throw.
  bool exists() const;
  Info info() const;
  // A short value of the file's metadata, as text.
  std::optional<std::string> metadata(const std::string& key) const;
  std::vector<int32_t> encode(std::string_view text, bool addSpecial, bool parseSpecial) const;
  // A token's bytes, or the text of a control token.
  std::string piece(int token) const;

 private:
  const llama_vocab* existing() const;

  std::shared_ptr<const llama_model> model_;
  const llama_vocab* vocab_;
};

}  // namespace pagewise::llama
