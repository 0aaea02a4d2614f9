#pragma once

#include <map>
#include <utility>

#include "cache/node.h"

namespace pagewise {

// A bounded record of where evicted branches began. It explains misses, and tells eviction of its mistakes.
class Ghosts {
 public:
  struct Ghost {
    uint64_t lastUse = 0;
    bool wasProtected = false;
  };

  struct Sighting {
    int tokens = 0;  // in common with the label asked about
    Ghost ghost;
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
