#pragma once

#include <map>

#include "cache/node.h"

namespace pagewise {

// Where a sequence wants checkpoints. None lies inside a media span.
class CheckpointPlan {
 public:
  struct Stop {
    int position;
    Purpose purpose;
  };

  // With an interval of 0, nothing is planned.
  explicit CheckpointPlan(int interval) : interval_(interval) {}

  void add(const Text& prompt, int position, Purpose purpose) {
    if (interval_ == 0) return;
    Purpose& planned = stops_.try_emplace(prompt.snapBack(position), purpose).first->second;
    planned = std::max(planned, purpose);
  }

  // The position is above kMaxTokens if there is no further stop.
  Stop after(const Text& prompt, int length) const {
    if (interval_ == 0) return {INT_MAX, Purpose::kInterval};
    int next = (length / interval_ + 1) * interval_;
    while (prompt.snapBack(next) <= length)
      next = (prompt.spanSplitBy(next)->end + interval_ - 1) / interval_ * interval_;
    next = prompt.snapBack(next);
    const auto stop = stops_.upper_bound(length);
    return stop != stops_.end() && stop->first <= next ? Stop{stop->first, stop->second}
                                                       : Stop{next, Purpose::kInterval};
  }

  CheckpointPlan without(Span dropped) const {
    CheckpointPlan plan(interval_);
    for (const auto& [position, purpose] : stops_) {
      plan.stops_[position - (std::clamp(position, dropped.begin, dropped.end) - dropped.begin)] = purpose;
    }
    return plan;
  }

 private:
  int interval_;
  std::map<int, Purpose> stops_;
};

}  // namespace pagewise
