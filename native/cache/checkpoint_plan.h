#pragma once

#include <climits>
#include <set>

#include "cache/token_view.h"

namespace pagewise {

// The positions at which a sequence wants checkpoints: those that were added, and every multiple of the
// interval. None lies inside a media span.
class CheckpointPlan {
 public:
  // With an interval of 0, nothing is planned.
  explicit CheckpointPlan(int interval) : interval_(interval) {}

  void add(const TokenView& prompt, int position) {
    if (interval_ != 0) added_.insert(prompt.snapBack(position));
  }

  // The first position after `length`. It is above kMaxTokens if there is none.
  int after(const TokenView& prompt, int length) const {
    if (interval_ == 0) return INT_MAX;
    int next = (length / interval_ + 1) * interval_;
    while (prompt.snapBack(next) <= length)
      next = (prompt.spanSplitBy(next)->end + interval_ - 1) / interval_ * interval_;
    const auto added = added_.upper_bound(length);
    return std::min(prompt.snapBack(next), added == added_.end() ? INT_MAX : *added);
  }

  // All positions after `length`, up to the prompt's end.
  std::vector<int> positionsAfter(const TokenView& prompt, int length) const {
    std::vector<int> positions;
    while ((length = after(prompt, length)) <= prompt.size()) positions.push_back(length);
    return positions;
  }

  // The plan after a shift has dropped these tokens.
  CheckpointPlan without(Span dropped) const {
    CheckpointPlan plan(interval_);
    for (const int position : added_)
      plan.added_.insert(position - (std::clamp(position, dropped.begin, dropped.end) - dropped.begin));
    return plan;
  }

 private:
  int interval_;
  std::set<int> added_;
};

}  // namespace pagewise
