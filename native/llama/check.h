// The check at load: a few passes through llama.cpp's own graph, and the same through the hooked one.
#pragma once

#include <string>

#include "llama/runner.h"

namespace pagewise::llama {

// Throws UNSUPPORTED if the two differ on separate sequences. Returns why sequences must not share a pass, or
// an empty string if they may. The runner must not have run a hooked pass yet.
std::string checkAgainstLlama(Runner& runner, std::vector<LayerRequest> layers);

}  // namespace pagewise::llama
