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

void Queue::upload(std::byte* to, std::span<const std::byte> from) {
  while (!from.empty()) {
    if (pinnedTaken_ == lane_->pinned.size()) finish();
    const size_t bytes = std::min(from.size(), lane_->pinned.size() - pinnedTaken_);
    std::byte* staged = lane_->pinned.data() + pinnedTaken_;
    std::memcpy(staged, from.data(), bytes);
    copy(to, staged, bytes);
    pinnedTaken_ += bytes;
    to += bytes;
    from = from.subspan(bytes);
  }
}

void Queue::download(std::span<std::byte> to, const void* from) {
  for (size_t at = 0; at < to.size(); at += lane_->pinned.size()) {
    const size_t bytes = std::min(to.size() - at, lane_->pinned.size());
    copy(lane_->pinned.data(), static_cast<const std::byte*>(from) + at, bytes);
    finish();
    std::memcpy(to.data() + at, lane_->pinned.data(), bytes);
  }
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
  pinnedTaken_ = 0;
}

}  // namespace pagewise::cuda
