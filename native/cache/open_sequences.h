#pragma once

#include <map>

#include "cache/node.h"

namespace pagewise {

class Sequence;

// A cache's open sequences, by where they end, so that a prompt finds those that it continues without a scan.
class OpenSequences {
 public:
  // The node of a sequence's last whole page, and its tokens after that.
  struct End {
    const Node* node;
    PageKey tail;

    bool operator<(const End& other) const {
      return node != other.node ? std::less<>()(node, other.node) : tail < other.tail;
    }
  };
  using Entries = std::multimap<End, Sequence*>;

  const Entries& entries() const { return entries_; }

  Entries::iterator add(Sequence& sequence, const End& end) { return entries_.emplace(end, &sequence); }
  void remove(Entries::iterator entry) { entries_.erase(entry); }

  // Reuses the entry's memory, so it cannot fail.
  void move(Entries::iterator& entry, const End& end) {
    Entries::node_type moved = entries_.extract(entry);
    moved.key() = end;
    entry = entries_.insert(std::move(moved));
  }

  // Visits the sequences ending on this node that matter to a prompt whose next tokens are `next`: one for
  // each tail that `next` starts with, and the two whose tails are most like `next`.
  template <class Visit>
  void visitNear(const Node& node, const PageKey& next, Visit visit) const {
    const auto isHere = [&](Entries::const_iterator entry) {
      return entry != entries_.end() && entry->first.node == &node;
    };
    if (!isHere(entries_.lower_bound({&node, {}}))) return;
    const auto after = entries_.upper_bound({&node, next});
    if (isHere(after)) visit(*after->second);
    if (after != entries_.begin() && isHere(std::prev(after))) visit(*std::prev(after)->second);
    for (int count = 0; count <= next.count; ++count) {
      const auto found = entries_.find({&node, next.prefix(count)});
      if (found != entries_.end()) visit(*found->second);
    }
  }

 private:
  Entries entries_;
};

}  // namespace pagewise
