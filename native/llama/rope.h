// Reads a layer's rotary embedding from the graph, so that its cached keys can be shifted.
#pragma once

#include <optional>
#include <span>

#include "attention/layer.h"
#include "llama/nodes.h"

namespace pagewise::llama {

// `keys` are the rows that a layer caches, and `ropes` all of its GGML_OP_ROPE nodes. A layer with none gets
// a rotation by zero. Gives nothing unless it is certain that rotating a cached key gives the key of another
// position.
std::optional<Rope> readRope(const Node& keys, std::span<const Node* const> ropes, int keyDim);

struct TextRotation {
  std::vector<double> invFreq;
  float gain;  // of the rotated columns
};

// Of a node that rotates a row's first columns in split halves. In text, all axes have one position.
std::optional<TextRotation> readTextRotation(const Node& rope);

// LongRoPE has one set of frequencies for short sequences and one for long. llama.cpp chooses by the size of
// its own cache, which here is one pass, so the graph is right only up to the short length.
int longestSequenceFor(const Node& rope);

}  // namespace pagewise::llama
