#include "cuda/backend/transfers.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "attention/kv_rows.h"
#include "attention/row_codec.h"

namespace pagewise {
namespace {

// Gets some heads of one token, and the place of the first of them in pinned memory.
using HeadsVisitor = std::function<void(size_t token, Span heads, std::byte* staged)>;

// For a transfer whose items are the heads of consecutive tokens. `workers` must outlive it.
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

}  // namespace

// The CPU encodes for the GPU too, so both store the same bits, and only those cross the bus.
void uploadKv(const WriteCall& call, const Workers& workers) {
  const Layer& layer = *call.layer;
  const std::vector<PagePiece> pieces = piecesOf(call.runs);
  const Tensor k = call.keys();
  const Tensor v = call.values();
  const KvShape& kv = layer.kv;
  const size_t tokens = pieces.back().index + pieces.back().count;
  const auto keyBytes = static_cast<int>(kv.keyBytes() / kPageTokens);
  const auto pairBytes = static_cast<int>(kv.headBytes() / kPageTokens);
  const RowCodec keys(layer, cpu::Role::kKey, 1);
  const RowCodec values(layer, cpu::Role::kValue, 1);
  const auto encode = [&](size_t token, Span heads, std::byte* pairs) {
    keys.writeHeads(k, token, heads, pairs);
    if (!kv.valueInKey) values.writeHeads(v, token, heads, pairs);
  };

  cuda::Queue queue;
  auto* rows = queue.scratch<std::byte>(tokens * kv.kvHeads * pairBytes);
  queue.upload(rows, tokens * kv.kvHeads, pairBytes, byToken(workers, kv.kvHeads, pairBytes, encode));
  std::vector<cuda::RowCopy> copies;
  const auto add = [&](std::byte* to, const std::byte* from, int bytes) {
    copies.push_back({to, from, kv.headBytes(), static_cast<size_t>(pairBytes), bytes, kv.kvHeads});
  };
  const int valueBytes = pairBytes - keyBytes;
  for (const PagePiece& piece : pieces) {
    std::byte* page = call.pages.at(piece.page);
    for (int slot = piece.slot; slot < piece.slot + piece.count; ++slot, rows += kv.kvHeads * pairBytes) {
      add(page + slot * keyBytes, rows, keyBytes);
      if (!kv.valueInKey) add(page + kv.keyBytes() + slot * valueBytes, rows + keyBytes, valueBytes);
    }
  }
  queue.copyRows(copies);
  queue.finish();
}

const float* uploadQueries(cuda::Queue& queue, const AttendCall& call, Span tokens, const Workers& workers) {
  const Tensor& q = call.q;
  const size_t headBytes = q.dim * sizeof(float);
  const auto gather = [&](size_t token, Span heads, std::byte* staged) {
    auto* to = reinterpret_cast<float*>(staged);
    for (int head = heads.begin; head < heads.end; ++head, to += q.dim) {
      const float* from = loadHead(*call.layer->target, q, tokens.begin + token, head, to);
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
  const cpu::Target& target = *call.layer->target;
  const OutTensor& out = call.out;
  const size_t headBytes = out.dim * sizeof(float);
  const auto store = [&](size_t offset, Span heads, const std::byte* staged) {
    const int token = tokens.begin + static_cast<int>(offset);
    const auto* values = reinterpret_cast<const float*>(staged);
    for (int head = heads.begin; head < heads.end; ++head, values += out.dim) {
      if (!target.allWithin(values, out.dim, std::numeric_limits<float>::max())) failOverflow(token, head);
      out.type == KvType::kF32 ? void(std::memcpy(out.at(token, head), values, headBytes))
                               : writeHead(target, values, out, token, head);
    }
  };
  queue.download(result, size_t{1} * tokens.size() * out.heads, headBytes,
                 byToken(workers, out.heads, headBytes, store));
}

}  // namespace pagewise
