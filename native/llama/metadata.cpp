#include "llama/metadata.h"

#include <charconv>

#include "error.h"

namespace pagewise::llama {

std::optional<std::string> readMetadata(const llama_model& model, const std::string& key) {
  const int length = api().llama_model_meta_val_str(&model, key.c_str(), nullptr, 0);
  if (length < 0) return {};
  std::string text(length, '\0');
  api().llama_model_meta_val_str(&model, key.c_str(), text.data(), text.size() + 1);
  return text;
}

std::string settingKey(const llama_model& model, const char* name) {
  return concat(readMetadata(model, "general.architecture").value_or(""), ".", name);
}

std::optional<int64_t> readSetting(const llama_model& model, const char* name) {
  const std::string text = readMetadata(model, settingKey(model, name)).value_or("");
  int64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return {};
  return value;
}

}  // namespace pagewise::llama
