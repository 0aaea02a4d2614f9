// Tensors on their way to the GPU and back. All threads convert one part while the next crosses the bus.
#pragma once

#include "attention/call.h"
#include "cuda/queue.h"

namespace pagewise {

void uploadKv(const WriteCall& call, const Workers& workers);

// Returns these tokens' queries on the GPU, as dense f32.
const float* uploadQueries(cuda::Queue& queue, const AttendCall& call, Span tokens, const Workers& workers);

// `result` is these tokens' output on the GPU. Throws a range error if it has overflowed.
void downloadOutput(cuda::Queue& queue, const float* result, const AttendCall& call, Span tokens,
                    const Workers& workers);

}  // namespace pagewise
