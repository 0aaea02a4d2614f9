// Moves tokens' keys and values into pages, out of them and between them. LayerPages are on the layer's
// device, and single pages are in the CPU's memory.
#pragma once

#include <span>

#include "attention/tensor_checks.h"

namespace pagewise {

// Consecutive tokens of a batch that go into one page. They share bytes, so each head of them has one writer.
struct PagePiece {
  PageId page;
  int slot;
  int count;
  size_t index;
};

// writeRows for a layer on the CPU, as tasks for a region.
class RowWriter {
 public:
  RowWriter(const Layer& layer, LayerPages pages, std::span<const Run> runs, const Tensor& k, const Tensor& v,
            const Workers& workers);

  cpu::Stage writes() const { return cpu::Stage::of(tasks_, *this); }
  void operator()(size_t task) const;
  // A single token still touches a line in each of its page's panels.
  size_t bytes() const { return pieces_.size() * layer_.kv.pageBytes(); }

 private:
  void write(const PagePiece& piece, Span heads) const;

  const Layer& layer_;
  LayerPages pages_;
  Tensor keys_;
  Tensor values_;
  std::vector<PagePiece> pieces_;
  size_t tasks_;
};

// Stores the runs' tokens. Throws a range error for a value that is not finite or too large for its type,
// and may then have written some of the runs' own slots. `v` is unused with valueInKey.
void writeRows(const Layer& layer, LayerPages pages, std::span<const Run> runs, const Tensor& k,
               const Tensor& v, const Workers& workers);

// The same for all that the layer stores. The input's sizes have been checked.
void writeInput(const Layer& layer, LayerPages pages, std::span<const Run> runs, const KvInput& input,
                const Workers& workers);

// One token as it is stored, free of any page layout: each head's K and V as in row_bytes.h, then the
// indexer's key. Unpacking leaves QSA's block keys to be derived.
size_t packedBytes(const Layer& layer);
void packToken(const Layer& layer, const std::byte* page, int slot, std::byte* packed);
void unpackToken(const Layer& layer, const std::byte* packed, std::byte* page, int slot);

// Decodes the run's tokens. With valueInKey, `v` gets the first columns of K.
void readRows(const Layer& layer, LayerPages pages, const Run& run, float* k, float* v);

// The turn that moves a layer's keys by a number of positions.
class RopeShift {
 public:
  RopeShift(const Layer& layer, int distance);

  bool isIdentity() const { return cosines_.empty(); }
  void apply(const Rope& rope, float* key) const;

 private:
  std::vector<float> cosines_;
  std::vector<float> sines_;
};

// Copies one token between the layer's parts of two pages. Values keep their bits, as do unturned keys.
void moveRow(const Layer& layer, const RopeShift& turn, const std::byte* from, int fromSlot, std::byte* to,
             int toSlot);

}  // namespace pagewise
