#pragma once

#include <memory>
#include <span>

#include "cuda/driver.h"

namespace pagewise::cuda {

// One thread's use of the GPU: a stream, a pinned buffer that all transfers go through, and scratch memory.
// They are kept for the next queue. Work is complete after `finish` or `download`, and other queues may then
// see it.
class Queue {
 public:
  Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  // Device memory that lasts as long as the queue.
  template <class Element>
  Element* scratch(size_t count) {
    return reinterpret_cast<Element*>(scratchBytes(count * sizeof(Element)));
  }

  // A copy in scratch memory, or null for no values.
  template <class Element>
  const Element* put(std::span<const Element> values) {
    std::byte* copy = scratchBytes(values.size_bytes());
    upload(copy, std::as_bytes(values));
    return reinterpret_cast<const Element*>(copy);
  }

  // `from` is free again at once.
  void upload(std::byte* to, std::span<const std::byte> from);
  void download(std::span<std::byte> to, const void* from);
  void copy(std::byte* to, const std::byte* from, size_t bytes);
  void copyRows(std::span<const RowCopy> copies);
  void attend(const Launch& launch, const Attention& work);
  float time(const std::function<void()>& put);
  void finish();

 private:
  struct Lane;

  std::byte* scratchBytes(size_t bytes);

  Driver& driver_;
  Lane* lane_;
  size_t scratchTaken_ = 0;
  size_t pinnedTaken_ = 0;
  bool finished_ = true;
};

}  // namespace pagewise::cuda
