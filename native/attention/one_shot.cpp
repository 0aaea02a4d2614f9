#include "attention/one_shot.h"

#include <numeric>
#include <utility>

#include "error.h"

namespace pagewise {

OneShot::OneShot(Layer layer, bool causal, const QueryInput& queries, const KvInput& input, bool copyQueries,
                 Workers workers)
    : layer_(std::move(layer)),
      causal_(causal),
      workers_(workers),
      run_{nullptr, 0, tokensIn("q", queries.q, layer_.queryHeads, layer_.kv.keyDim)},
      queries_(layer_, queries, run_.count, copyQueries, workers) {
  queries_.check(workers);
  const int keys = tokensIn("k", input.k.value_or(Tensor{}), layer_.kv.kvHeads, layer_.kv.keyDim);
  checkKvSizes(layer_, input, keys);
  if (causal && run_.count > keys) {
    fail(ErrorCode::kRange, "q must have no more tokens than k (", keys, ") when causal, got ", run_.count);
  }
  if (!causal && layer_.reach() != 0) {
    fail(ErrorCode::kRange, layer_.window != 0 ? "window" : "attentionChunk",
         " must be left out when causal is false");
  }
  if (!causal && layer_.isSparse()) fail(ErrorCode::kRange, "causal must be true with sparse or an indexer");

  table_.resize(pagesFor(keys));
  std::iota(table_.begin(), table_.end(), 0);
  memory_ = layer_.backend->allocate(table_.size() * layer_.pageBytes());
  const Run all{table_.data(), 0, keys};
  writeKv({&layer_, pages(), {&all, 1}, input}, workers);
  // With more queries than keys the start is negative. That is allowed only without a causal mask, where
  // positions do not matter.
  run_ = {table_.data(), keys - run_.count, run_.count};
}

AttendCall OneShot::call(const std::atomic<bool>* cancelled) const {
  AttendCall call = queries_.call(layer_, pages(), {&run_, 1}, cancelled);
  call.causal = causal_;
  return call;
}

}  // namespace pagewise
