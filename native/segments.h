#pragma once

namespace pagewise {

// Split-KV cuts a row's keys into segments, takes a softmax of each and merges them from left to right.
// Every row is computed that way, split among threads or not, and the cuts depend only on the layer and on
// absolute positions. That is why chunking, batching and thread count cannot change a bit.
//
// Segments grow with the position, 16 to each doubling, so a million keys need only 144 partial results.
// CUDA kernels use this class too, so it calls nothing.
class Segments {
 public:
  // `smallest` is a power of two. Under a window, segments are about a quarter of it, and at least half that.
  constexpr Segments(int window, int smallest) : smallest_(smallest), largest_(smallest / 2) {
    while (largest_ <= (window == 0 ? 1 << 30 : window) / 8) largest_ *= 2;
  }

  // The start and end of the segment that holds `key`.
  constexpr int startOf(int key) const { return key & -sizeAt(key); }
  constexpr int endOf(int key) const { return startOf(key) + sizeAt(key); }

  constexpr int countIn(int begin, int end) const {
    int count = 0;
    for (; begin < end; begin = endOf(begin)) ++count;
    return count;
  }

 private:
  constexpr int sizeAt(int key) const {
    int size = smallest_;
    while (size <= key / 32) size *= 2;
    return size < largest_ ? size : largest_;
  }

  int smallest_;
  int largest_;
};

}  // namespace pagewise
