#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "cache/page_pool.h"

namespace pagewise {

// References to consecutive pages of one group, by position / kPageTokens. A state is at index 0.
class PageTable {
 public:
  // `base` is the lowest index that the table will ever hold.
  PageTable(PagePool& pool, Hold hold, int base = 0) : pool_(&pool), hold_(hold), base_(base), first_(base) {}
  PageTable(const PageTable& other)
      : pool_(other.pool_), hold_(other.hold_), base_(other.base_), first_(other.first_), ids_(other.ids_) {
    forEach([&](PageId id) { pool_->retain(id, hold_); });
  }
  PageTable(PageTable&& other) noexcept
      : pool_(other.pool_),
        hold_(other.hold_),
        base_(other.base_),
        first_(other.first_),
        ids_(std::move(other.ids_)) {}
  PageTable& operator=(const PageTable&) = delete;
  PageTable& operator=(PageTable&&) = delete;
  ~PageTable() { cutAt(0); }

  int first() const { return first_; }
  int end() const { return base_ + static_cast<int>(ids_.size()); }
  PageId at(int index) const { return index >= first_ && index < end() ? ids_[index - base_] : kNoPage; }
  // For kernels. The table's base is 0.
  const PageId* data() const { return ids_.data(); }

  // Whether the table has this token. The caller must not ask beyond its length: the last page's later slots
  // may belong to another sequence.
  bool holds(int position) const {
    const PageId id = at(position / kPageTokens);
    return id != kNoPage && (*pool_)[id].from <= position % kPageTokens;
  }

  void reserve(int end) {
    const auto size = static_cast<size_t>(end - base_);
    if (size > ids_.capacity()) ids_.reserve(size + size / 8);
  }

  // Replaces a page, appends one, or starts an empty table anywhere. If that fails, a new page is freed.
  void set(int index, PageId id) {
    const bool isEmpty = first_ >= end();
    pool_->retain(id, hold_);
    try {
      if (index >= end()) ids_.resize(index - base_ + 1, kNoPage);
    } catch (...) {
      drop(id);
      throw;
    }
    if (isEmpty) first_ = index;
    drop(std::exchange(ids_[index - base_], id));
  }

  void releaseBefore(int index) {
    for (; first_ < std::min(index, end()); ++first_) drop(std::exchange(ids_[first_ - base_], kNoPage));
  }

  void cutAt(int index) {
    const int kept = std::max(index, base_);
    // Window pages are evicted in the order of their release. Going from the front keeps those nearest the
    // sequence's end, where it is likeliest to resume, the longest.
    for (int i = std::max(kept, first_); i < end(); ++i) drop(ids_[i - base_]);
    if (kept < end()) ids_.resize(kept - base_);
    first_ = std::min(first_, end());
  }

  template <class Visit>
  void forEach(Visit visit) const {
    for (int index = first_; index < end(); ++index) visit(ids_[index - base_]);
  }

 private:
  void drop(PageId id) {
    if (id != kNoPage) pool_->release(id, hold_);
  }

  PagePool* pool_;
  Hold hold_;
  int base_;
  int first_;
  std::vector<PageId> ids_;
};

// One table for each of a model's groups.
using PageTables = std::vector<PageTable>;

inline PageTables emptyPageTables(Pools& pools) {
  PageTables tables;
  tables.reserve(pools.size());
  for (int group = 0; group < pools.size(); ++group) tables.emplace_back(pools[group], Hold::kLive);
  return tables;
}

}  // namespace pagewise
