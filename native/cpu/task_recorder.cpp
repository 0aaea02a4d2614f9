#include "cpu/task_recorder.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "cpu/spin.h"
#include "cpu/thread_pool.h"
#include "error.h"

namespace pagewise::cpu {
namespace {

class Stopwatch {
 public:
  // Seconds since the last lap.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

// The median time of a region whose two tasks each write a counter `turns` times, in turn.
double timeRally(int turns) {
  constexpr double kSeconds = 0.01;
  std::vector<double> times;
  for (double total = 0; total < kSeconds; total += times.back()) {
    alignas(64) std::atomic<size_t> counter = 0;
    Stopwatch watch;
    ThreadPool::shared().forEach(2, 2, [&](size_t task) {
      for (size_t turn = 1 - task; std::cmp_less(turn, 2 * turns); turn += 2) {
        spinUntil([&] { return counter.load(std::memory_order_acquire) == turn; });
        counter.store(turn + 1, std::memory_order_release);
      }
    });
    times.push_back(watch.lap());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

void TaskRecorder::run(Region region, int threads) {
  Stopwatch whole;
  RecordedRegion& recorded = regions_.emplace_back(RecordedRegion{threads, {}, 0});
  for (const Stage& stage : region) {
    recorded.stages.push_back({stage.waitsFor, std::vector<double>(stage.count)});
    Stopwatch watch;
    for (size_t i = 0; i < stage.count; ++i) {
      stage.call(stage.task, i);
      recorded.stages.back().seconds[i] = watch.lap();
    }
  }
  recorded.seconds = whole.lap();
}

JoinCosts measureJoinCosts() {
  if (ThreadPool::shared().size() < 2)
    fail(ErrorCode::kUnsupported, "measuring a join takes two cores, and this process has one");
  constexpr int kTurns = 50;
  // A slower hand-over means that the two threads were sharing one core.
  constexpr double kSlowestTurn = 5e-6;
  constexpr double kPatience = 5;
  Stopwatch watch;
  for (double waited = 0; waited < kPatience; waited += watch.lap()) {
    const double rally = timeRally(1 + kTurns);
    const double region = timeRally(1);
    if (region < rally && rally < 2 * kTurns * kSlowestTurn && region < 10 * kSlowestTurn)
      return {(rally - region) / (2 * kTurns), region};
  }
  fail(ErrorCode::kBusy, "measuring a join takes two cores at once, and other programs are using them");
}

}  // namespace pagewise::cpu
