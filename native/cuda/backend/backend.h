#pragma once

#include "attention/backend.h"

namespace pagewise {

// It refuses every layer unless hasGpu().
const Backend& cudaBackend();

bool hasGpu();

}  // namespace pagewise
