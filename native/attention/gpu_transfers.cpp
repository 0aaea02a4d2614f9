#include "attention/gpu_transfers.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "attention/row_tile.h"

namespace pagewise {

cuda::Queue::Stage byToken(const Workers& workers, int heads, size_t headBytes, HeadsVisitor visit) {
  return
      [&workers, heads, headBytes, visit = std::move(visit)](size_t first, size_t count, std::byte* staged) {
        const size_t tasks = (count * headBytes - 1) / (Workers::kBytesPerTask / 2) + 1;
        workers.forEach(tasks, [&](size_t task) {
          const size_t end = first + (task + 1) * count / tasks;
          for (size_t item = first + task * count / tasks; item < end;) {
            const auto head = static_cast<int>(item % heads);
            const Span some{head, static_cast<int>(std::min<size_t>(heads, head + end - item))};
            visit(item / heads, some, staged + (item - first) * headBytes);
            item += some.size();
          }
        });
      };
}

const float* uploadQueries(cuda::Queue& queue, const AttendCall& call, Span tokens, const Workers& workers) {
  const Tensor& q = call.q;
  const size_t headBytes = q.dim * sizeof(float);
  const auto gather = [&](size_t token, Span heads, std::byte* staged) {
    auto* to = reinterpret_cast<float*>(staged);
    for (int head = heads.begin; head < heads.end; ++head, to += q.dim) {
      const float* from = loadHead(*call.layer->kernel.target, q, tokens.begin + token, head, to);
      if (from != to) std::memcpy(to, from, headBytes);
    }
  };
  const size_t vectors = size_t{1} * tokens.size() * q.heads;
  auto* copy = queue.scratch<std::byte>(vectors * headBytes);
  queue.upload(copy, vectors, headBytes, byToken(workers, q.heads, headBytes, gather));
  return reinterpret_cast<const float*>(copy);
}

void downloadOutput(cuda::Queue& queue, const float* result, const AttendCall& call, Span tokens,
                    const Workers& workers) {
  const cpu::Target& target = *call.layer->kernel.target;
  const OutTensor& out = call.out;
  const size_t headBytes = out.dim * sizeof(float);
  const auto store = [&](size_t offset, Span heads, const std::byte* staged) {
    const int token = tokens.begin + static_cast<int>(offset);
    const auto* values = reinterpret_cast<const float*>(staged);
    for (int head = heads.begin; head < heads.end; ++head, values += out.dim) {
      if (!target.allWithin(values, out.dim, std::numeric_limits<float>::max())) failOverflow(token, head);
      out.type == KvType::kF32 ? void(std::memcpy(out.at(token, head), values, headBytes))
                               : storeHead(target, values, out, token, head);
    }
  };
  queue.download(result, size_t{1} * tokens.size() * out.heads, headBytes,
                 byToken(workers, out.heads, headBytes, store));
}

}  // namespace pagewise
