#pragma once

#include "cache/step.h"
#include "test/cuda/harness.h"

namespace pagewise::test {

// A cache whose layers all get the tensors of a text: position p of any sequence has their token p.
class DrivenCache {
 public:
  using Handle = std::shared_ptr<Sequence>;

  explicit DrivenCache(std::vector<LayerRequest> layers, size_t maxBytes = size_t{64} << 20)
      : cache(std::make_shared<Cache>(CacheOptions{.layers = std::move(layers), .maxBytes = maxBytes})) {}
  explicit DrivenCache(const LayerSpec& spec) : DrivenCache(std::vector<LayerRequest>{{spec}}) {}

  struct Row {
    Handle sequence;
    const Tensors* text;
    int count;
    Token token = 0;
  };

  // One step of all layers. Returns their outputs, one after another; without `attends` it only stores.
  Floats step(const std::vector<Row>& rows, bool attends = true) const;

  // The output for the text's queries, in steps of `chunk` tokens.
  Floats attendAll(const Tensors& text, int chunk = kMaxTokens) const;

  // The sequence's stored keys and values from `first` on, beside the text's queries.
  Tensors read(const Handle& sequence, const Tensors& text, int layer = 0, int first = 0) const;

  std::shared_ptr<Cache> cache;
};

}  // namespace pagewise::test
