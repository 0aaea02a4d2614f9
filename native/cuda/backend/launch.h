// Runs a plan on the GPU.
#pragma once

#include "attention/call.h"
#include "attention/selection.h"
#include "cuda/work.h"

namespace pagewise {

// The index of the layer's head sizes among those that have kernels, or -1.
int gpuShapeOf(const KvShape& kv);

// The most rows in a tile that shared memory has room for, which may be none.
int gpuTileRows(const KvShape& kv);

Plan planForGpu(const Layer& layer, std::span<const Run> runs, bool causal);

void attendOnGpu(const AttendCall& call, const Workers& workers);
// `tokens` are consecutive in the batch.
void attendSelectedOnGpu(const AttendCall& call, std::span<const Selection> tokens, const Workers& workers);

}  // namespace pagewise
