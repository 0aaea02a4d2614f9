#include "llama/ngrams.h"

#include <algorithm>

#include "llama/metadata.h"

namespace pagewise::llama {

std::optional<Ngrams> Ngrams::read(const llama_model& model, const std::string& path) {
  const std::optional<int64_t> longest = readSetting(model, "ple.ngram_size");
  const std::optional<int64_t> headsEach = readSetting(model, "ple.heads_per_ngram");
  const std::optional<int64_t> end = readSetting(model, "ple.eos_token_id");
  if (!longest || !headsEach || !end) return {};
  const Owned<gguf_context> file(api().gguf_init_from_file(path.c_str(), {true, nullptr}), api().gguf_free);
  if (file == nullptr) refuse("its file could not be read again: ", takeErrors());
  const auto readArray = [&](const char* name, int64_t count) {
    const int64_t key = api().gguf_find_key(file.get(), settingKey(model, name).c_str());
    if (key < 0 || count < 1 || api().gguf_get_kv_type(file.get(), key) != GGUF_TYPE_ARRAY ||
        api().gguf_get_arr_type(file.get(), key) != GGUF_TYPE_UINT64 ||
        std::cmp_less(api().gguf_get_arr_n(file.get(), key), count)) {
      refuse("its n-gram embeddings need ", count, " numbers of 64 bits in ", name);
    }
    const auto* values = static_cast<const uint64_t*>(api().gguf_get_arr_data(file.get(), key));
    return std::vector(values, values + count);
  };
  Ngrams ngrams;
  ngrams.multipliers_ = readArray("ple.layer_multipliers", *longest);
  ngrams.sizes_ = readArray("ple.head_vocab_sizes", (*longest - 1) * *headsEach);
  ngrams.offsets_ = readArray("ple.head_offsets", (*longest - 1) * *headsEach);
  ngrams.end_ = static_cast<Token>(*end);
  if (std::ranges::count(ngrams.sizes_, 0) > 0) refuse("a head of its n-gram embeddings has no rows");
  return ngrams;
}

void Ngrams::hash(std::span<const Token> tokens, int32_t* rows) const {
  const size_t headsEach = heads() / (longest() - 1);
  uint64_t hash = tokens.back() * multipliers_[0];
  bool hasEnded = false;
  for (size_t back = 1, head = 0; back < longest(); ++back) {
    hasEnded = hasEnded || back >= tokens.size() || tokens[tokens.size() - 1 - back] == end_;
    hash ^= (hasEnded ? end_ : tokens[tokens.size() - 1 - back]) * multipliers_[back];
    for (; head < back * headsEach; ++head)
      rows[head] = static_cast<int32_t>(offsets_[head] + hash % sizes_[head]);
  }
}

void NgramHook::begin(const Step& step, std::span<const Row> rows) {
  if (ngrams_ == nullptr) return;
  expected_.clear();
  wanted_.clear();
  const auto add = [&](std::vector<int32_t>& to, std::span<const Token> tokens) {
    to.resize(to.size() + ngrams_->heads());
    ngrams_->hash(tokens, &to[to.size() - ngrams_->heads()]);
  };
  for (size_t row = 0; row < rows.size(); ++row) {
    const std::span<const Token> all = step.tokensOf(row);
    for (size_t count = 1; count <= rows[row].tokens.size(); ++count) {
      add(wanted_, all.first(rows[row].start + count));
      add(expected_, all.subspan(rows[row].start, count));
    }
  }
}

void NgramHook::visit(Node& node) {
  if (expected_.empty() || !computes(node)) return;
  if (node.op == GGML_OP_GET_ROWS && (node.src[1]->flags & GGML_TENSOR_FLAG_INPUT) != 0) {
    const std::span rows(rowOf<int32_t>(*node.src[1], 0), elementsOf(*node.src[1]));
    if (!std::ranges::equal(rows, expected_)) return;
    std::ranges::copy(wanted_, rows.begin());
    expected_.clear();
  } else if (node.op == GGML_OP_MUL_MAT) {
    refuse("its n-gram embeddings are not hashed as Qwen4-exp's are");
  }
}

}  // namespace pagewise::llama
