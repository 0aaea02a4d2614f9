#pragma once

#include <set>

#include "cache/cache_core.h"

namespace pagewise {

// The pages that a step adds to its sequences: worked out first, then taken all at once.
class Reservation {
 public:
  struct Row {
    PageTables* pages;
    int length;
    int count;
  };

  explicit Reservation(CacheCore& core) : core_(core) {}

  // Adds the row, unless the step would then need more than `mostBytes`. It changes nothing in the cache.
  bool add(const Row& row, size_t mostBytes);

  size_t bytesNeeded() const { return bytesNeeded_; }
  // The caller has checked that there is room.
  void take();

  PageId nextState(size_t row) const { return rows_[row].extra.back().at(0); }
  // Leaves the row with this many of its new tokens. With none, it is as it was before `take`. It cannot
  // fail.
  void settle(size_t row, int count);

  // For the audit: visits the pages that the step holds outside its sequences' own tables.
  template <class Visit>
  void forEachPageTables(Visit visit) const {
    for (const Claim& claim : rows_) visit(claim.extra);
  }

 private:
  // What to do with a last page that has free slots.
  enum class Tail : uint8_t {
    kNone,
    kAppend,
    kCopy,
    kCopyIfRoom,  // no other sequence holds it, so without room for a copy it is taken from the tree
  };

  struct Claim : Row {
    std::array<Tail, kMaxTokenGroups> tails{};
    // By group: the page that was copied, or the next state.
    PageTables extra = {};
    bool taken = false;
  };

  void takePages(Claim& claim, int group);

  CacheCore& core_;
  std::vector<Claim> rows_;
  std::set<const Page*> appendedTo_;  // shared last pages that an earlier row appends to
  size_t bytesNeeded_ = 0;
};

}  // namespace pagewise
