#pragma once

#include "attention/call.h"
#include "attention/kv_rows.h"

namespace pagewise {

// Writes a call's keys and values, as tasks for a parallel region.
class RowWriter {
 public:
  RowWriter(const WriteCall& call, const Workers& workers);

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

}  // namespace pagewise
