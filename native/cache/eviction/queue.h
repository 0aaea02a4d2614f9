// The order in which leaves, or checkpoints, wait for eviction.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <set>
#include <span>
#include <tuple>

#include "cache/eviction/priority.h"

namespace pagewise {

// What a node or a checkpoint needs in order to be queued. Only EvictionQueue changes it.
struct Queued {
  struct Older {
    bool operator()(const Queued* a, const Queued* b) const {
      return std::tie(a->priority.lastUse, a->priority.weight, a->serial) <
             std::tie(b->priority.lastUse, b->priority.weight, b->serial);
    }
    using is_transparent = void;
    bool operator()(const Queued* item, uint64_t time) const { return item->priority.lastUse < time; }
  };
  using Set = std::set<Queued*, Older>;

  Queued() = default;
  Queued(const Queued&) = delete;
  Queued& operator=(const Queued&) = delete;

  bool isQueued() const { return entry.empty(); }

  Priority priority;
  uint64_t serial = 0;
  // The std::set node that puts it in a queue. It is kept here while the item is not queued, so that entering
  // and leaving a queue allocate nothing and cannot fail.
  Set::node_type entry = Set{this}.extract(this);
};

// An item's value changes with its age, so no single order would last. But among items of one owner and about
// one weight, the oldest is always worth least. Each such class is a set, and only their first items compete.
template <class Item>
class EvictionQueue {
 public:
  size_t size() const { return size_; }

  void add(Item& item) {
    item.serial = serials_++;
    const auto [owner, weight] = classOf(item);
    classes_[owner][weight].insert(std::move(item.entry));
    occupied_[owner] |= uint64_t{1} << weight;
    ++size_;
  }

  void remove(Item& item) {
    const auto [owner, weight] = classOf(item);
    item.entry = classes_[owner][weight].extract(&item);
    if (classes_[owner][weight].empty()) occupied_[owner] &= ~(uint64_t{1} << weight);
    --size_;
  }

  // The item need not be queued.
  void setPriority(Item& item, const Priority& priority) {
    const bool wasQueued = item.isQueued();
    if (wasQueued) remove(item);
    item.priority = priority;
    if (wasQueued) add(item);
  }

  // Calls visit(item) for those that this owner last used at this time. It may give the item another owner.
  template <class Visit>
  void visitUsedAt(Owner owner, uint64_t time, Visit visit) {
    for (Queued::Set& items : classes_[owner.index()]) {
      for (auto next = items.lower_bound(time); next != items.end() && (*next)->priority.lastUse == time;)
        visit(static_cast<Item&>(**next++));
    }
  }

  // The oldest of the items whose valueOf(priority) is about the least. Null if there is none. The values are
  // estimates, so where they hardly differ, this keeps to LRU's order and does not follow their noise.
  template <class ValueOf>
  Item* least(ValueOf valueOf) const {
    struct Contender {
      Queued* item;
      double value;
    };
    std::array<Contender, size_t{Owner::kIndices} * kWeightClasses> contenders;
    size_t count = 0;
    double lowest = HUGE_VAL;
    for (int owner = 0; owner < Owner::kIndices; ++owner) {
      for (uint64_t left = occupied_[owner]; left != 0; left &= left - 1) {
        Queued* const oldest = *classes_[owner][std::countr_zero(left)].begin();
        contenders[count] = {oldest, valueOf(oldest->priority)};
        lowest = std::min(lowest, contenders[count++].value);
      }
    }
    Queued* found = nullptr;
    for (const auto [item, value] : std::span(contenders).first(count)) {
      if (value <= lowest * kAboutEqual && (found == nullptr || Queued::Older()(item, found))) found = item;
    }
    return static_cast<Item*>(found);
  }

 private:
  static constexpr double kAboutEqual = 1.25;
  // Two classes for each power of two, from weights of 2^-16 to 2^8.
  static constexpr int kWeightClasses = 48;
  static constexpr int kClassOfOne = 32;

  static std::pair<int, int> classOf(const Queued& item) {
    const double step = std::ceil(2 * std::log2(item.priority.weight)) + kClassOfOne;
    return {item.priority.owner.index(), static_cast<int>(std::clamp<double>(step, 0, kWeightClasses - 1))};
  }

  std::array<std::array<Queued::Set, kWeightClasses>, Owner::kIndices> classes_;
  std::array<uint64_t, Owner::kIndices> occupied_{};  // a bit for each class that has items
  size_t size_ = 0;
  uint64_t serials_ = 0;
};

}  // namespace pagewise
