// A model's layers, as its graph shows them.
#pragma once

#include "cache/model.h"
#include "llama/context.h"

namespace pagewise::llama {

struct AttentionSite {
  int layer;  // of the cache
  int block;  // of the file, for messages
  // Nothing is cached after it, so only the tokens that want logits need its output.
  bool onlyForLogits;
};

// One of llama.cpp's tensors of recurrent state, with a row for each sequence.
struct StateTensor {
  const Node* tensor;
  int layer;
  size_t offset;        // within the layer's state
  bool readInPlace;     // by some operator other than the gathering of its rows
  bool changedInPlace;  // once gathered

  size_t rowBytes() const { return tensor->nb[1]; }
};

struct Layout {
  std::vector<LayerRequest> layers;
  std::vector<AttentionSite> sites;  // in the graph's order
  std::vector<StateTensor> states;
  // Whether some layers run only for the tokens that want logits.
  bool skipsTokens = false;
  // The graph holds only for sequences up to this length.
  int longestSequence = kMaxTokens;
};

// All but the windows, which masks.h finds. Throws UNSUPPORTED for what pagewise cannot do exactly.
Layout readLayout(Context& context);

}  // namespace pagewise::llama
