// llama.cpp's libraries, loaded at run time.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "llama/abi.h"

namespace pagewise::llama {

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a type
#define PAGEWISE_DECLARE(name, type) std::add_pointer_t<type> name = nullptr;
  PAGEWISE_LLAMA_FUNCTIONS(PAGEWISE_DECLARE)
  PAGEWISE_LLAMA_CPU_FUNCTIONS(PAGEWISE_DECLARE)
#undef PAGEWISE_DECLARE
};

// Loads `files` of `folder` in order, and ggml's kernels for this CPU. They stay for the life of the
// process, and later calls do nothing. Throws UNSUPPORTED for any version but kVersion.
void loadLibraries(const std::string& folder, const std::vector<std::string>& files);

// Only after loadLibraries.
const Api& api();

// The errors that llama.cpp has logged on this thread since the last call.
std::string takeErrors();

}  // namespace pagewise::llama
