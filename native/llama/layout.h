// A model's layers, as its graph shows them.
#pragma once

#include "cache/model.h"
#include "llama/context.h"

namespace pagewise::llama {

// One attention node of the graph.
struct AttentionSite {
  int layer;  // its index among the cache's layers
  int block;  // its layer's number in the GGUF file, for messages
  // Nothing is cached after it, so only the tokens that want logits need its output.
  bool onlyForLogits;
  // The tensors of llama.cpp's memory that it writes, or null.
  const Node* keys = nullptr;
  const Node* values = nullptr;
  const Node* indexKeys = nullptr;
};

// One of llama.cpp's tensors of recurrent state, with a row for each sequence.
struct StateTensor {
  const Node* tensor;
  int layer;
  size_t offset;        // within the layer's state
  bool readInPlace;     // whether an operator reads the tensor itself, and not its gathered rows
  bool changedInPlace;  // whether an operator writes into the gathered rows

  size_t rowBytes() const { return tensor->nb[1]; }
};

struct Layout {
  std::vector<LayerRequest> layers;
  std::vector<AttentionSite> sites;  // in the graph's order
  std::vector<StateTensor> states;
  // Whether some layers run only for the tokens that want logits.
  bool skipsTokens = false;
  // The graph is correct only for sequences up to this length.
  int longestSequence = kMaxTokens;
  // Names an operator whose rounding depends on a pass's other tokens. Empty if there is none.
  std::string inexactBecause;
};

// Reads everything but windows and chunks, which readMasks adds. Throws UNSUPPORTED for what pagewise cannot
// do exactly.
Layout readLayout(Context& context);

}  // namespace pagewise::llama
