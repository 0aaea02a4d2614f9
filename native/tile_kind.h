#pragma once

#include <cstdint>

namespace pagewise {

// What a tile of the plan does with its segments, on either device.
enum class TileKind : uint8_t {
  kPrefix,    // merges its segments, which are the rows' first, into part `part`
  kSegments,  // keeps each segment as a part of its own, from `part` on
  kFinish,    // merges the rows' parts and then its own segments, if any, and writes the output
};

}  // namespace pagewise
