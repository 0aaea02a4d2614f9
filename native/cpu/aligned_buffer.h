#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace pagewise::cpu {

// Uninitialised memory that starts on a cache line and only ever grows.
template <class Element>
class AlignedBuffer {
 public:
  // Room for `count` elements. What the buffer held is lost if it has to grow.
  Element* reserve(size_t count) {
    if (count > capacity_) {
      data_.reset(static_cast<Element*>(::operator new(count * sizeof(Element), kAlignment)));
      capacity_ = count;
    }
    return data_.get();
  }

  Element* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};

  struct Free {
    void operator()(Element* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<Element, Free> data_;
  size_t capacity_ = 0;
};

}  // namespace pagewise::cpu
