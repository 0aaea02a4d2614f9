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

namespace pagewise {

// Who last used a node or a checkpoint. The first are conversations, by the number of their last turn. All
// but the last two have a return rate that falls with age.
enum class Owner : uint8_t {
  kFirstTurn,  // it may be a one-off
  kTurn2To3,
  kTurn4To7,
  kTurn8To15,
  kTurn16OrLater,
  kAbandoned,     // a branch that its conversation has left, as after an edit
  kSharedPrefix,  // several conversations
  kOpen,          // a sequence that is still open
  kSave,          // a store that has yet to read it
};
constexpr int kConversationOwners = static_cast<int>(Owner::kAbandoned);
constexpr int kOwners = static_cast<int>(Owner::kSave) + 1;

// `number` counts from 1.
constexpr Owner ownerOfTurn(uint64_t number) {
  return static_cast<Owner>(std::min(static_cast<int>(std::bit_width(number)), kConversationOwners) - 1);
}

struct Priority {
  Owner owner = Owner::kFirstTurn;
  uint64_t lastUse = 0;  // on TurnHistory's clock
  // The tokens that it saves for each byte if its owner comes back, as a multiple of what a page saves.
  double weight = 1;
  bool endedTurn = false;  // whether `lastUse` is the time of its own turn's entry in the history
};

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
    classOf(item).insert(std::move(item.entry));
    ++size_;
  }

  void remove(Item& item) {
    item.entry = classOf(item).extract(&item);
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
    for (int i = 0; i < kWeightClasses; ++i) {
      Queued::Set& items = classes_[static_cast<int>(owner) * kWeightClasses + i];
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
    std::array<Contender, kClasses> contenders;
    size_t count = 0;
    double lowest = HUGE_VAL;
    for (const Queued::Set& items : classes_) {
      if (items.empty()) continue;
      contenders[count] = {*items.begin(), valueOf((*items.begin())->priority)};
      lowest = std::min(lowest, contenders[count++].value);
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
  static constexpr size_t kClasses = size_t{kOwners} * kWeightClasses;

  Queued::Set& classOf(const Queued& item) {
    const double step = std::ceil(2 * std::log2(item.priority.weight)) + kClassOfOne;
    return classes_[static_cast<int>(item.priority.owner) * kWeightClasses +
                    static_cast<int>(std::clamp<double>(step, 0, kWeightClasses - 1))];
  }

  std::array<Queued::Set, kClasses> classes_;
  size_t size_ = 0;
  uint64_t serials_ = 0;
};

}  // namespace pagewise
