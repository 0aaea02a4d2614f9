// Moves stored keys and values out of pages and between them. LayerPages are on the layer's
// device, and single pages are in the CPU's memory.
#pragma once

#include <span>

#include "attention/tensor_checks.h"

namespace pagewise {

// Consecutive tokens of a batch that lie in one page. Their rows are interleaved there, so only one thread
// may write each head of a piece.
struct PagePiece {
  PageId page;
  int slot;
  int count;
  size_t index;  // of its first token, in the batch
};

std::vector<PagePiece> piecesOf(std::span<const Run> runs);

// One token as it is stored, free of any page layout: each head's K and V as in row_bytes.h, then the
// indexer's key. Unpacking leaves QSA's block keys to be derived.
size_t packedBytes(const Layer& layer);
void packToken(const Layer& layer, const std::byte* page, int slot, std::byte* packed);
void unpackToken(const Layer& layer, const std::byte* packed, std::byte* page, int slot);

// Decodes the run's tokens. With valueInKey, `v` gets the first columns of K.
void readRows(const Layer& layer, LayerPages pages, const Run& run, float* k, float* v);

// The RoPE rotation that moves a layer's keys by a number of positions.
class RopeShift {
 public:
  RopeShift(const Layer& layer, int distance);

  bool isIdentity() const { return cosines_.empty(); }
  void apply(const Rope& rope, float* key) const;

 private:
  std::vector<float> cosines_;
  std::vector<float> sines_;
};

// Copies one token between the layer's parts of two pages. Values keep their bits, as do keys that need no
// rotation.
void moveRow(const Layer& layer, const RopeShift& shift, const std::byte* from, int fromSlot, std::byte* to,
             int toSlot);

}  // namespace pagewise
