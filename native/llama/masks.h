// Finds which keys each layer sees, from the masks that llama.cpp makes for it.
#pragma once

#include "llama/layout.h"

namespace pagewise::llama {

// Sets each attention layer's window or chunk. `span` is the one length that llama.cpp has for both, or 0.
// The context must take two sequences. Throws UNSUPPORTED for a mask of any other kind.
void readMasks(Context& context, int span, Layout& layout);

}  // namespace pagewise::llama
