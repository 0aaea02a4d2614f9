#include "llama/vocabulary.h"

#include "attention/batch.h"
#include "error.h"
#include "llama/library.h"
#include "llama/metadata.h"

namespace pagewise::llama {
namespace {

// `write` returns how much it wrote, or minus the room that it needs.
template <class Buffer, class Write>
Buffer filled(size_t guess, const Write& write) {
  Buffer buffer(guess, 0);
  int32_t size = write(buffer.data(), static_cast<int32_t>(guess));
  if (size < 0) {
    buffer.resize(-static_cast<int64_t>(size));
    size = write(buffer.data(), -size);
  }
  buffer.resize(size);
  return buffer;
}

}  // namespace

Vocabulary::Vocabulary(std::shared_ptr<const llama_model> model)
    : model_(std::move(model)), vocab_(api().llama_model_get_vocab(model_.get())) {}

bool Vocabulary::exists() const { return api().llama_vocab_type(vocab_) != LLAMA_VOCAB_TYPE_NONE; }

const llama_vocab* Vocabulary::existing() const {
  if (!exists()) fail(ErrorCode::kUnsupported, "the model's file has no tokenizer");
  return vocab_;
}

Vocabulary::Info Vocabulary::info() const {
  const llama_vocab* vocab = existing();
  Info info;
  info.bosToken = api().llama_vocab_bos(vocab);
  info.eosToken = api().llama_vocab_eos(vocab);
  info.addsBos = api().llama_vocab_get_add_bos(vocab);
  if (const char* text = api().llama_model_chat_template(model_.get(), nullptr)) info.chatTemplate = text;
  for (int token = 0, end = api().llama_vocab_n_tokens(vocab); token < end; ++token) {
    if (api().llama_vocab_is_eog(vocab, token)) info.stopTokens.push_back(token);
    if ((api().llama_vocab_get_attr(vocab, token) & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) !=
        0)
      info.controlTokens.push_back(token);
  }
  int32_t count = 0;
  const int32_t* suppressed = api().llama_vocab_get_suppress_tokens(vocab, &count);
  info.suppressedTokens.assign(suppressed, suppressed + count);
  return info;
}

std::optional<std::string> Vocabulary::metadata(const std::string& key) const {
  return readMetadata(*model_, key);
}

std::vector<int32_t> Vocabulary::encode(std::string_view text, bool addSpecial, bool parseSpecial) const {
  if (text.size() > kMaxTokens)
    fail(ErrorCode::kRange, "text must have at most ", kMaxTokens, " bytes, got ", text.size());
  // A token for each byte, and a few special ones, is enough for most tokenizers.
  return filled<std::vector<int32_t>>(text.size() + 4, [&](int32_t* tokens, int32_t room) {
    return api().llama_tokenize(existing(), text.data(), static_cast<int32_t>(text.size()), tokens, room,
                                addSpecial, parseSpecial);
  });
}

std::string Vocabulary::piece(int token) const {
  const int count = api().llama_vocab_n_tokens(existing());
  if (token < 0 || token >= count)
    fail(ErrorCode::kRange, "token must be from 0 to ", count - 1, ", got ", token);
  return filled<std::string>(15, [&](char* bytes, int32_t room) {
    return api().llama_token_to_piece(vocab_, token, bytes, room, 0, true);
  });
}

}  // namespace pagewise::llama
