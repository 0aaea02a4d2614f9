#pragma once

#include <map>
#include <optional>
#include <utility>

#include "cache/node.h"

namespace pagewise {

// A bounded record of where evicted branches began. It explains misses, and tells eviction of its mistakes.
class Ghosts {
 public:
  struct Ghost {
    uint64_t lastUse = 0;
    bool wasProtected = false;
    int depth = 0;  // of its deepest page
    // The path's hash at half of that depth, if that page has been evicted too.
    std::optional<uint64_t> halfwayHash = {};
  };

  struct Sighting {
    int tokens = 0;  // in common with the label asked about
    Ghost ghost;
    bool any = false;  // whether the parent has lost a child at all
  };

  // Takes the place of the node's children.
  void remember(const Node& node);
  Sighting find(uint64_t parentHash, const Label& label) const;
  void clear();

 private:
  using Generation = std::map<std::pair<uint64_t, Label>, Ghost>;

  Generation newer_;
  Generation older_;
};

}  // namespace pagewise
