#pragma once

#include <atomic>
#include <vector>

#include "attention/backend.h"

namespace pagewise {

// Attention with no cache: the keys go into pages of its own, and the queries are the last tokens.
class OneShot {
 public:
  // Checks the tensors and stores k and v. With `copyQueries`, none of the inputs is used again.
  OneShot(Layer layer, bool causal, const QueryInput& queries, const KvInput& input, bool copyQueries,
          Workers workers);

  void run(const std::atomic<bool>* cancelled) const { attend(call(cancelled), workers_); }
  double work() const { return layer_.backend->cpuWork(call(nullptr)); }

 private:
  AttendCall call(const std::atomic<bool>* cancelled) const;
  LayerPages pages() const { return {memory_.get(), layer_.pageBytes()}; }

  const Layer layer_;
  bool causal_;
  Workers workers_;
  std::shared_ptr<std::byte> memory_;
  std::vector<PageId> table_;
  Run run_{};
  Queries queries_;
};

}  // namespace pagewise
