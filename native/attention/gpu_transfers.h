// Tensors on their way to the GPU and back. All threads convert one part while the next crosses the bus.
#pragma once

#include "attention/attend.h"
#include "cuda/queue.h"

namespace pagewise {

// Gets some heads of one token, and the place of the first of them in pinned memory.
using HeadsVisitor = std::function<void(size_t token, Span heads, std::byte* staged)>;

// For a transfer whose items are the heads of consecutive tokens. `workers` must outlive it.
cuda::Queue::Stage byToken(const Workers& workers, int heads, size_t headBytes, HeadsVisitor visit);

// Returns these tokens' queries on the GPU, as dense f32.
const float* uploadQueries(cuda::Queue& queue, const AttendCall& call, Span tokens, const Workers& workers);

// `result` is these tokens' output on the GPU. Throws a range error if it has overflowed.
void downloadOutput(cuda::Queue& queue, const float* result, const AttendCall& call, Span tokens,
                    const Workers& workers);

}  // namespace pagewise
