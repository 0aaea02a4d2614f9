#pragma once

#include <cstddef>

namespace pagewise {

// Address space that takes memory only where it is touched, and never moves.
class Mapping {
 public:
  explicit Mapping(size_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  // To be called before a range is first touched. Throws OUT_OF_MEMORY.
  void prepare(size_t offset, size_t bytes) const;

  // Gives the memory under a prepared range back to the system. The range stays valid, and its contents are
  // lost.
  void discard(size_t offset, size_t bytes) const;

 private:
  std::byte* data_;
  size_t size_;
};

}  // namespace pagewise
