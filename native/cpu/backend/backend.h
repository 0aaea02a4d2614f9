#pragma once

#include "attention/backend.h"

namespace pagewise {

// It runs every layer, and also holds recurrent state, which callers use in place.
const Backend& cpuBackend();

}  // namespace pagewise
