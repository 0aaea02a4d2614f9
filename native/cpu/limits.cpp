#include "cpu/limits.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "cpu/aligned_buffer.h"
#include "cpu/thread_pool.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace pagewise::cpu {
namespace {

constexpr std::chrono::milliseconds kDuration{400};
constexpr int kFewestPasses = 3;
constexpr size_t kHugePageBytes = size_t{2} << 20;

// The shortest time, in seconds, that all the tasks took.
template <class Task>
double bestTime(size_t tasks, int threads, const Task& task) {
  using Clock = std::chrono::steady_clock;
  // Using every result keeps an optimiser from dropping the work.
  std::atomic<float> result = 0;
  auto best = Clock::duration::max();
  const auto deadline = Clock::now() + kDuration;
  for (int pass = 0; pass < kFewestPasses || Clock::now() < deadline; ++pass) {
    const auto start = Clock::now();
    ThreadPool::shared().forEach(tasks, threads, [&](size_t i) { result = task(i); });
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

}  // namespace

double measurePeak(const Instruction& instruction, int threads) {
  // A task takes about 0.1 ms, so a thread that starts late costs a pass almost nothing.
  constexpr size_t kRounds = 50'000;
  const size_t tasks = size_t{128} * std::clamp(threads, 1, ThreadPool::shared().size());
  // As a float, it is small enough to keep the sums finite.
  constexpr float kWord = 0x1.2b2b2ap-40F;
  const double seconds = bestTime(tasks, threads, [&](size_t) { return instruction.repeat(kRounds, kWord); });
  return static_cast<double>(tasks * kRounds) * instruction.operationsPerRound / seconds;
}

double measureBandwidth(const Isa& isa, int threads) {
  constexpr size_t kTasks = 512;
  constexpr size_t kBytes = kTasks * kHugePageBytes;
  AlignedBuffer<std::byte> buffer;
  std::byte* data = buffer.reserve(kBytes + kHugePageBytes);
  data += -reinterpret_cast<uintptr_t>(data) % kHugePageBytes;
#ifdef __linux__
  madvise(data, kBytes, MADV_HUGEPAGE);
#endif
  // Memory that was never written is one shared page of zeros.
  ThreadPool::shared().forEach(kTasks, threads,
                               [&](size_t i) { std::memset(data + i * kHugePageBytes, 1, kHugePageBytes); });
  const auto read = [&](size_t i) { return isa.target.readBytes(data + i * kHugePageBytes, kHugePageBytes); };
  return static_cast<double>(kBytes) / bestTime(kTasks, threads, read);
}

}  // namespace pagewise::cpu
