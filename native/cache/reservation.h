#pragma once

#include "cache/store.h"

namespace pagewise {

// The pages that a step adds to its sequences: worked out first, then taken all at once.
class Reservation {
 public:
  struct Row {
    Holdings* pages;
    int length;
    int count;
  };

  // Changes nothing.
  Reservation(Store& store, const std::vector<Row>& rows);

  size_t bytesNeeded() const { return bytesNeeded_; }
  // The caller has checked that there is room.
  void take();

  PageId nextState(size_t row) const { return rows_[row].extra.back().at(0); }
  // Leaves the row with this many of its new tokens. With none, it is as it was before `take`. It cannot
  // fail.
  void settle(size_t row, int count);

  // Every reference that the sequences' own tables do not have.
  template <class Visit>
  void forEachHoldings(Visit visit) const {
    for (const Claim& claim : rows_) visit(claim.extra);
  }

 private:
  // What to do with a last page that has free slots.
  enum class Tail : uint8_t {
    kNone,
    kAppend,
    kCopy,
    kCopyIfRoom,  // only the cache shares it, and has to give it up if there is no room for a copy
  };

  struct Claim : Row {
    std::array<Tail, kMaxTokenGroups> tails{};
    // By group: the page that was copied, or the next state.
    Holdings extra = {};
    bool taken = false;
  };

  void takePages(Claim& claim, int group);

  Store& store_;
  std::vector<Claim> rows_;
  size_t bytesNeeded_ = 0;
};

}  // namespace pagewise
