// The order in which leaves, or checkpoints, wait for eviction.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <set>
#include <tuple>

namespace pagewise {

// Who last used a node or a checkpoint. The first three each have a return rate, which falls with age. The
// others do not age.
enum class Owner : uint8_t {
  kFirstTurn,     // a conversation that has had one request, and may be a one-off
  kLaterTurn,     // a conversation that has come back before
  kSharedPrefix,  // several conversations
  kOpen,          // a sequence that is still open
  kSave,          // a store that has yet to read it
};
constexpr int kOwners = 5;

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

  // The item of least valueOf(priority), and of those the oldest. Null if there is none.
  template <class ValueOf>
  Item* least(ValueOf valueOf) const {
    Queued* found = nullptr;
    double lowest = 0;
    for (const Queued::Set& items : classes_) {
      if (items.empty()) continue;
      Queued* oldest = *items.begin();
      const double value = valueOf(oldest->priority);
      if (found == nullptr || value < lowest || (value == lowest && Queued::Older()(oldest, found)))
        found = oldest, lowest = value;
    }
    return static_cast<Item*>(found);
  }

 private:
  // Two classes for each power of two, from weights of 2^-16 to 2^8.
  static constexpr int kWeightClasses = 48;
  static constexpr int kClassOfOne = 32;

  Queued::Set& classOf(const Queued& item) {
    const double step = std::ceil(2 * std::log2(item.priority.weight)) + kClassOfOne;
    return classes_[static_cast<int>(item.priority.owner) * kWeightClasses +
                    static_cast<int>(std::clamp<double>(step, 0, kWeightClasses - 1))];
  }

  std::array<Queued::Set, size_t{kOwners} * kWeightClasses> classes_;
  size_t size_ = 0;
  uint64_t serials_ = 0;
};

}  // namespace pagewise
