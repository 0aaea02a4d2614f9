#pragma once

#include <atomic>
#include <span>

#include "attention/batch.h"
#include "attention/cpu_plan.h"
#include "attention/layer.h"
#include "attention/tensor.h"

namespace pagewise {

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
  float* kernelMs = nullptr;      // gets the time of a GPU's kernels, without the transfers
  const CpuPlan* plan = nullptr;  // of a dense layer on the CPU, if it has been made already
};

// Attends over pages that already hold the runs' keys and values. Throws ABORTED soon after `cancelled` is
// set, and a range error if the logits or the output overflow.
void attend(AttendCall call, const Workers& workers);

// What has yet to be done to a call's inputs.
struct Intake {
  cpu::Stage queryChecks;
  cpu::Stage kvWrites;
  int threads = 1;  // that these alone are worth
};

// The same for a call that has a plan, in one parallel region with its intake. No output is written unless
// all of that succeeds.
void attend(AttendCall call, const Workers& workers, const Intake& intake);

// About how many multiply-adds the CPU does for the call, as ThreadPool::submit wants it.
double workOf(const AttendCall& call);

}  // namespace pagewise
