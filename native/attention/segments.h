#pragma once

#include <algorithm>
#include <bit>

namespace pagewise {

// Split-KV cuts a row's keys into segments, takes a softmax of each and merges them from left to right.
// Every row is computed that way, split among threads or not, and the cuts depend only on the layer and on
// absolute positions. That is why chunking, batching and thread count cannot change a bit.
//
// Segments grow with the position, 16 to each doubling, so a million keys need only 144 partial results.
class Segments {
 public:
  explicit Segments(int window)
      : largest_(window == 0 ? ~0U
                             : std::max(kSmallest / 2, std::bit_floor(static_cast<unsigned>(window)) / 4)) {}

  // The start and end of the segment that holds `key`.
  int startOf(int key) const { return key / sizeAt(key) * sizeAt(key); }
  int endOf(int key) const { return startOf(key) + sizeAt(key); }

  int countIn(int begin, int end) const {
    int count = 0;
    for (; begin < end; begin = endOf(begin)) ++count;
    return count;
  }

 private:
  static constexpr unsigned kSmallest = 256;

  int sizeAt(int key) const {
    return static_cast<int>(
        std::min(largest_, std::max(kSmallest, std::bit_floor(static_cast<unsigned>(key)) / 16)));
  }

  unsigned largest_;
};

}  // namespace pagewise
