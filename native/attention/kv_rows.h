// Moves tokens' keys and values into pages, out of them and between them.
#pragma once

#include <span>

#include "attention/batch.h"
#include "attention/layer.h"

namespace pagewise {

// Stores the runs' tokens. Throws a range error for a value that is not finite or too large for its type,
// and may then have written some of the runs' own slots. `v` is unused with valueInKey.
void writeRows(const Layer& layer, LayerPages pages, std::span<const Run> runs, const float* k,
               const float* v, const Workers& workers);

// Decodes the run's tokens. With valueInKey, `v` gets the first columns of K.
void readRows(const Layer& layer, LayerPages pages, const Run& run, float* k, float* v);

// The turn that moves a layer's keys by a number of positions.
class KeyTurn {
 public:
  KeyTurn(const Layer& layer, int distance);

  bool isIdentity() const { return cosines_.empty(); }
  void apply(const Rope& rope, float* key) const;

 private:
  std::vector<float> cosines_;
  std::vector<float> sines_;
};

// Copies one token between the layer's parts of two pages. Values keep their bits, as do unturned keys.
void moveRow(const Layer& layer, const KeyTurn& turn, const std::byte* from, int fromSlot, std::byte* to,
             int toSlot);

}  // namespace pagewise
