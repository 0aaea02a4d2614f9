// The one place where a layer gets its back end, so that refusals, explanations and dispatch agree.
#pragma once

#include "attention/backend.h"

namespace pagewise {

// How a layer's pages are shared with other layers.
struct KvSharing {
  const Layer* source = nullptr;  // the layer that stores them, if not this one
  bool hasDenseReader = false;    // whether a dense layer reads them
};

// Checks the spec, and places the layer on its `device`. Errors start with `label`.
Layer chooseLayer(LayerSpec spec, const cpu::Isa& isa, const std::string& label = "", KvSharing sharing = {});

// The back end that holds recurrent state. Callers use a state in place, so it is the CPU's.
const Backend& stateBackend();

}  // namespace pagewise
