#include "cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "error.h"

namespace pagewise::cuda {
namespace {

// As shares of the GPU's memory: 10 MiB and 320 MiB of 80 GiB.
constexpr size_t kPinnedDivisor = 8192;
constexpr size_t kKeptScratchDivisor = 256;
constexpr size_t kAlignment = 64;  // of a transfer in pinned memory

}  // namespace

struct Queue::Lane {
  // Never destroyed, and as many as have been used at once.
  struct All {
    std::mutex mutex;
    std::list<Lane> lanes;
  };

  static All& all() {
    static auto* const lanes = new All;
    return *lanes;
  }

  static Lane* take() {
    const std::lock_guard lock(all().mutex);
    const auto idle = std::ranges::find(all().lanes, false, &Lane::taken);
    Lane& lane = idle == all().lanes.end() ? all().lanes.emplace_back() : *idle;
    Driver& driver = *findDriver().driver;
    const size_t bytes = driver.properties().totalBytes / kPinnedDivisor;
    if (lane.stream == nullptr) lane.stream = driver.createStream();
    if (lane.pinned.empty()) lane.pinned = {driver.allocate(Place::kPinned, bytes), bytes};
    lane.taken = true;
    return &lane;
  }

  bool taken = false;
  Driver::Stream stream = nullptr;
  std::span<std::byte> pinned;
  std::vector<std::span<std::byte>> scratch;
};

Queue::Queue() : driver_(*findDriver().driver), lane_(Lane::take()) {}

Queue::~Queue() {
  ignoringFailure([&] {
    if (!finished_) finish();
    for (std::span<std::byte>& buffer : lane_->scratch) {
      if (buffer.size() > driver_.properties().totalBytes / kKeptScratchDivisor)
        driver_.free(Place::kDevice, std::exchange(buffer, {}).data());
    }
  });
  const std::lock_guard lock(Lane::all().mutex);
  lane_->taken = false;
}

std::byte* Queue::scratchBytes(size_t bytes) {
  if (scratchTaken_ == lane_->scratch.size()) lane_->scratch.emplace_back();
  std::span<std::byte>& buffer = lane_->scratch[scratchTaken_++];
  if (buffer.size() < bytes) {
    // A decode's tables grow a little at every step, and freeing waits for the whole device.
    const size_t size = std::max(bytes, buffer.size() + buffer.size() / 2);
    if (!buffer.empty()) driver_.free(Place::kDevice, std::exchange(buffer, {}).data());
    buffer = {driver_.allocate(Place::kDevice, size), size};
  }
  return bytes == 0 ? nullptr : buffer.data();
}

std::span<std::byte> Queue::pinnedHalf() const {
  const size_t bytes = lane_->pinned.size() / 2 / kAlignment * kAlignment;
  return lane_->pinned.subspan(half_ * bytes, bytes);
}

void Queue::upload(std::byte* to, size_t items, size_t itemBytes, const Stage& fill) {
  for (size_t first = 0, count = 0; first < items; first += count) {
    const bool turns = halfTaken_ + itemBytes > pinnedHalf().size();
    if (turns) half_ ^= 1, halfTaken_ = 0;
    const std::span<std::byte> room = pinnedHalf().subspan(halfTaken_);
    count = std::min(items - first, room.size() / itemBytes);
    fill(first, count, room.data());
    // That frees the other half, for when this one is full.
    if (turns) finish();
    copy(to + first * itemBytes, room.data(), count * itemBytes);
    halfTaken_ += (count * itemBytes + kAlignment - 1) / kAlignment * kAlignment;
  }
}

void Queue::download(const void* from, size_t items, size_t itemBytes, const Stage& drain) {
  const size_t atOnce = pinnedHalf().size() / itemBytes;
  const auto request = [&](size_t first) {
    if (first >= items) return;
    copy(pinnedHalf().data(), static_cast<const std::byte*>(from) + first * itemBytes,
         std::min(atOnce, items - first) * itemBytes);
  };
  request(0);
  for (size_t first = 0; first < items; first += atOnce) {
    finish();
    std::byte* arrived = pinnedHalf().data();
    half_ ^= 1;
    request(first + atOnce);
    drain(first, std::min(atOnce, items - first), arrived);
  }
}

void Queue::upload(std::byte* to, std::span<const std::byte> from) {
  upload(to, from.size(), 1,
         [&](size_t first, size_t count, std::byte* bytes) { std::memcpy(bytes, &from[first], count); });
}

void Queue::download(std::span<std::byte> to, const void* from) {
  download(from, to.size(), 1,
           [&](size_t first, size_t count, std::byte* bytes) { std::memcpy(&to[first], bytes, count); });
}

void Queue::copy(std::byte* to, const std::byte* from, size_t bytes) {
  finished_ = false;
  driver_.copy(lane_->stream, to, from, bytes);
}

void Queue::copyRows(std::span<const RowCopy> copies) {
  const RowCopy* list = put(copies);
  finished_ = false;
  driver_.copyRows(lane_->stream, list, static_cast<int>(copies.size()));
}

void Queue::attend(const Launch& launch, const Attention& work) {
  finished_ = false;
  driver_.attend(lane_->stream, launch, work);
}

float Queue::time(const std::function<void()>& put) { return driver_.time(lane_->stream, put); }

void Queue::finish() {
  driver_.finish(lane_->stream);
  finished_ = true;
  halfTaken_ = 0;
}

}  // namespace pagewise::cuda
