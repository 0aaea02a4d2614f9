#pragma once

#include <memory>
#include <span>

#include "cuda/driver.h"

namespace pagewise::cuda {

// One thread's use of the GPU: a stream, a pinned buffer that all transfers go through, and scratch memory.
// They are kept for the next queue. Work is complete after `finish` or `download`, and other queues may then
// see it.
//
// The pinned buffer has two halves. The host fills or empties one while the other crosses the bus.
class Queue {
 public:
  // Called for consecutive ranges of a transfer's items, with their place in pinned memory.
  using Stage = std::function<void(size_t first, size_t count, std::byte* items)>;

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
  // These let the caller convert on the way. An item has at most a few KiB.
  void upload(std::byte* to, size_t items, size_t itemBytes, const Stage& fill);
  void download(const void* from, size_t items, size_t itemBytes, const Stage& drain);
  void copy(std::byte* to, const std::byte* from, size_t bytes);
  void copyRows(std::span<const RowCopy> copies);
  void attend(const Launch& launch, const Attention& work);
  float time(const std::function<void()>& put);
  void finish();

 private:
  struct Lane;

  std::byte* scratchBytes(size_t bytes);
  std::span<std::byte> pinnedHalf() const;

  Driver& driver_;
  Lane* lane_;
  size_t scratchTaken_ = 0;
  int half_ = 0;
  size_t halfTaken_ = 0;
  bool finished_ = true;
};

}  // namespace pagewise::cuda
