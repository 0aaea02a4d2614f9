#pragma once

#include <map>

#include "cache/node.h"

namespace pagewise {

// Where a sequence wants checkpoints. None lies inside a media span.
class CheckpointPlan {
 public:
  struct Stop {
    int position;
    CheckpointKind purpose;
  };

  // With an interval of 0, nothing is planned.
  explicit CheckpointPlan(int interval) : interval_(interval) {}

  void add(const TokenView& prompt, int position, CheckpointKind purpose) {
    if (interval_ == 0) return;
    CheckpointKind& planned = stops_.try_emplace(prompt.snapBack(position), purpose).first->second;
    planned = std::max(planned, purpose);
  }

  // The first stop after `length`. Its position is above kMaxTokens if there is none.
  Stop after(const TokenView& prompt, int length) const {
    if (interval_ == 0) return {INT_MAX, CheckpointKind::kInterval};
    int next = (length / interval_ + 1) * interval_;
    while (prompt.snapBack(next) <= length)
      next = (prompt.spanSplitBy(next)->end + interval_ - 1) / interval_ * interval_;
    next = prompt.snapBack(next);
    const auto stop = stops_.upper_bound(length);
    return stop != stops_.end() && stop->first <= next ? Stop{stop->first, stop->second}
                                                       : Stop{next, CheckpointKind::kInterval};
  }

  // The positions of all stops after `length`, up to the prompt's end.
  std::vector<int> positionsAfter(const TokenView& prompt, int length) const {
    std::vector<int> positions;
    while ((length = after(prompt, length).position) <= prompt.size()) positions.push_back(length);
    return positions;
  }

  // The plan after a shift has dropped these tokens.
  CheckpointPlan without(Span dropped) const {
    CheckpointPlan plan(interval_);
    for (const auto& [position, purpose] : stops_) {
      plan.stops_[position - (std::clamp(position, dropped.begin, dropped.end) - dropped.begin)] = purpose;
    }
    return plan;
  }

 private:
  int interval_;
  std::map<int, CheckpointKind> stops_;
};

}  // namespace pagewise
