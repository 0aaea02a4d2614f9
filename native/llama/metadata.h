// The metadata of a model's file.
#pragma once

#include <optional>
#include <string>

#include "llama/library.h"

namespace pagewise::llama {

// As text. llama.cpp keeps no arrays.
std::optional<std::string> readMetadata(const llama_model& model, const std::string& key);

// The key of a setting, which starts with the architecture's name.
std::string settingKey(const llama_model& model, const char* name);
std::optional<int64_t> readSetting(const llama_model& model, const char* name);

}  // namespace pagewise::llama
