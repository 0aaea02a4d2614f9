// The two calls that a layer takes: writing keys and values into pages, and attending over them.
#pragma once

#include <atomic>
#include <span>

#include "attention/batch.h"
#include "attention/layer.h"
#include "attention/plan.h"
#include "attention/tensor_checks.h"

namespace pagewise {

struct WriteCall {
  const Layer* layer;
  LayerPages pages;
  std::span<const Run> runs;  // none, for a layer that shares another's KV
  KvInput input;              // whose sizes have been checked

  Tensor keys() const { return input.k.value_or(Tensor{}).shaped(layer->kv.kvHeads, layer->kv.keyDim); }
  // Unused with valueInKey.
  Tensor values() const { return input.v.value_or(Tensor{}).shaped(layer->kv.kvHeads, layer->kv.valueDim); }
};

struct SparseTensors {
  size_t width = 0;
  const int32_t* selected = nullptr;    // [tokens, width], padded with -1
  const float* indexQ = nullptr;        // [tokens, heads, dim]
  const float* indexWeights = nullptr;  // [tokens, heads]
  int32_t* selectedOut = nullptr;       // gets the indexer's selection, laid out as `selected`
};

struct AttendCall {
  const Layer* layer;
  LayerPages pages;
  std::span<const Run> runs;
  Tensor q;       // [tokens, queryHeads, keyDim]
  OutTensor out;  // [tokens, queryHeads, valueDim]
  bool causal = true;
  const std::atomic<bool>* cancelled = nullptr;
  SparseTensors sparse = {};
  float* kernelMs = nullptr;   // gets the time of a GPU's kernels, without the transfers
  const Plan* plan = nullptr;  // of a dense layer, if it has been made already
};

// Stores the runs' tokens. Throws a range error for a value that is not finite or too large for its type,
// and may then have written some of the runs' own slots.
void writeKv(const WriteCall& call, const Workers& workers);

// Attends over pages that already hold the runs' keys and values. Throws ABORTED soon after `cancelled` is
// set, and a range error if the logits or the output overflow.
void attend(AttendCall call, const Workers& workers);

// Kernels keep logits in base 2, so that their exponential is a power of two.
float toBase2(double logit);
float softcapInBase2(const Layer& layer);

[[noreturn]] void failOverflow(int token, int head);

// Throws ABORTED if the flag is there and set.
void checkCancelled(const std::atomic<bool>* cancelled);

}  // namespace pagewise
