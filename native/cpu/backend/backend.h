#pragma once

#include "attention/backend.h"

namespace pagewise {

// It can run every layer.
const Backend& cpuBackend();

}  // namespace pagewise
