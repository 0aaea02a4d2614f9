// A driver that runs the kernels' own source on the CPU. A stream does its work as late as it may, and under
// AddressSanitizer the host cannot touch device memory.
#include "cuda/driver.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "error.h"
#include "test/cuda/emulator/emulator.h"
#include "test/cuda/emulator/primitives.h"

// After the primitives.
#include "cuda/kernel/entries.h"

namespace pagewise::cuda {
namespace emulator {
namespace {

template <class Runner>
struct Entry {
  static auto get() {
    return +[](const void* work) { Runner(*static_cast<const Attention*>(work)).run(); };
  }
};

class EmulatedDriver final : public Driver {
 public:
  const Properties& properties() const override { return properties_; }

  std::byte* reserve(size_t bytes) override {
    const auto lock = enter(ErrorCode::kOutOfMemory);
    return static_cast<std::byte*>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  }

  void unreserve(std::byte* start, size_t bytes) override {
    const std::lock_guard lock(mutex_);
    const auto next = memory_.lower_bound(start);
    enforce(next == memory_.end() || next->first >= start + bytes, "a range is empty before it is freed");
    munmap(start, bytes);
  }

  void commit(std::byte* granule) override {
    const auto lock = enter(ErrorCode::kOutOfMemory);
    mprotect(granule, properties_.granuleBytes, PROT_READ | PROT_WRITE);
    add(granule, properties_.granuleBytes);
    controls().committedBytes += properties_.granuleBytes;
  }

  void decommit(std::byte* granule) override {
    const std::lock_guard lock(mutex_);
    remove(granule);
    mprotect(granule, properties_.granuleBytes, PROT_NONE);
    controls().committedBytes -= properties_.granuleBytes;
  }

  std::byte* allocate(Place place, size_t bytes) override {
    const auto lock = enter(ErrorCode::kOutOfMemory);
    auto* data = new std::byte[bytes];
    if (place == Place::kDevice) add(data, bytes);
    return data;
  }

  void free(Place place, std::byte* data) override {
    const std::lock_guard lock(mutex_);
    if (place == Place::kDevice) remove(data);
    delete[] data;
  }

  Stream createStream() override {
    const auto lock = enter(ErrorCode::kDeviceFailed);
    return &streams_.emplace_back();
  }

  void finish(Stream stream) override {
    const Jobs jobs = std::exchange(*static_cast<Jobs*>(stream), {});
    const auto lock = enter(ErrorCode::kDeviceFailed);
    for (const auto& [data, bytes] : memory_) ASAN_UNPOISON_MEMORY_REGION(data, bytes);
    for (const auto& job : jobs) job();
    for (const auto& [data, bytes] : memory_) ASAN_POISON_MEMORY_REGION(data, bytes);
  }

  void copy(Stream stream, std::byte* to, const std::byte* from, size_t bytes) override {
    put(stream, [=] { std::memcpy(to, from, bytes); });
  }

  void copyRows(Stream stream, const RowCopy* copies, int count) override {
    put(stream, [=] {
      runGrid(
          count, kCopyThreads, 0,
          [](const void* list) { copyRowsOfBlock(static_cast<const RowCopy*>(list)); }, copies);
    });
  }

  void attend(Stream stream, const Launch& launch, const Attention& work) override {
    enforce(launch.sharedBytes <= properties_.sharedBytes && launch.threads <= kMostWarps * kWarpThreads,
            "a block fits the device");
    put(stream,
        [=] { runGrid(launch.tiles, launch.threads, launch.sharedBytes, entryFor<Entry>(launch), &work); });
  }

  float time(Stream stream, const std::function<void()>& put) override {
    finish(stream);
    const auto start = std::chrono::steady_clock::now();
    put();
    finish(stream);
    return std::chrono::duration<float, std::milli>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  using Jobs = std::vector<std::function<void()>>;

  std::unique_lock<std::mutex> enter(ErrorCode failure) {
    std::unique_lock lock(mutex_);
    int& left = controls().callsBeforeFailure;
    if (left >= 0 && left-- == 0) fail(failure, "the emulator was told to fail");
    return lock;
  }

  void put(Stream stream, std::function<void()> job) {
    const auto lock = enter(ErrorCode::kDeviceFailed);
    static_cast<Jobs*>(stream)->push_back(std::move(job));
  }

  void add(std::byte* data, size_t bytes) {
    enforce(memory_.emplace(data, bytes).second, "a granule is committed once");
    std::memset(data, 0xff, bytes);
    ASAN_POISON_MEMORY_REGION(data, bytes);
  }

  void remove(std::byte* data) {
    const auto entry = memory_.extract(data);
    enforce(!entry.empty(), "only memory that exists is freed");
    ASAN_UNPOISON_MEMORY_REGION(data, entry.mapped());
  }

  // Shared memory is that of the smallest GPUs. The other sizes are small, so that transfers take several
  // turns and pages several granules.
  Properties properties_{"emulated GPU", 4, 99 << 10, size_t{256} << 20, size_t{64} << 10};
  std::mutex mutex_;
  std::map<std::byte*, size_t> memory_;
  std::deque<Jobs> streams_;
};

}  // namespace

Controls& controls() {
  static Controls value;
  return value;
}

}  // namespace emulator

const FoundDriver& findDriver() {
  static const auto* const found = new FoundDriver{new emulator::EmulatedDriver, ""};
  return *found;
}

}  // namespace pagewise::cuda
