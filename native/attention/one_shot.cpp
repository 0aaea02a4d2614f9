#include "attention/one_shot.h"

#include <numeric>
#include <utility>

#include "attention/kv_rows.h"
#include "error.h"

namespace pagewise {
namespace {

int tokensIn(const char* name, size_t size, int heads, int dim) {
  const size_t tokenSize = size_t{1} * heads * dim;
  if (size == 0 || size % tokenSize != 0 || size / tokenSize > kMaxTokens) {
    fail(ErrorCode::kRange, name, " must have a length that is a positive multiple of ", tokenSize, " (",
         heads, " heads x ", dim, "), got ", size);
  }
  return static_cast<int>(size / tokenSize);
}

}  // namespace

OneShot::OneShot(Layer layer, bool causal, Tensor q, const KvInput& input, std::span<float> out,
                 bool copyQueries, Workers workers)
    : layer_(std::move(layer)), causal_(causal), workers_(workers), q_(q.data()), out_(out.data()) {
  const KvShape& kv = layer_.kv;
  const Tensor k = input.k.value_or(Tensor{});
  const int queries = tokensIn("q", q.size(), layer_.queryHeads, kv.keyDim);
  const int keys = tokensIn("k", k.size(), kv.kvHeads, kv.keyDim);
  checkKvSizes(kv, input, keys);
  checkSize("out", out.size(), queries, layer_.queryHeads, kv.valueDim);
  if (causal && queries > keys) {
    fail(ErrorCode::kRange, "q must have no more tokens than k (", keys, ") when causal, got ", queries);
  }
  if (!causal && layer_.window != 0) fail(ErrorCode::kRange, "window must be left out when causal is false");

  float* copy = copyQueries || overlaps(q, out) ? queryCopy_.reserve(q.size()) : nullptr;
  checkQueries(layer_, q, copy, workers);
  if (copy != nullptr) q_ = copy;

  table_.resize(pagesFor(keys));
  std::iota(table_.begin(), table_.end(), 0);
  memory_.reserve(table_.size() * kv.pageBytes());
  const Run all{table_.data(), 0, keys};
  writeRows(layer_, pages(), {&all, 1}, k.data(), input.v.value_or(Tensor{}).data(), workers);
  // Where nothing is causal, positions do not matter and the start may be negative.
  run_ = {table_.data(), keys - queries, queries};
}

void OneShot::run(const std::atomic<bool>* cancelled) const {
  attend({&layer_, pages(), {&run_, 1}, q_, out_, causal_, cancelled}, workers_);
}

}  // namespace pagewise
