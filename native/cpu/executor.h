#pragma once

#include <cstddef>
#include <span>

namespace pagewise::cpu {

// Tasks of one kind, which may run side by side.
struct Stage {
  // task(0) to task(count - 1). The stage only points at `task`.
  template <class Task>
  static Stage of(size_t count, const Task& task, size_t waitsFor = 0) {
    return {count, waitsFor, [](const void* self, size_t i) { (*static_cast<const Task*>(self))(i); }, &task};
  }

  size_t count = 0;
  size_t waitsFor = 0;  // how many of the region's first stages must have finished before a task starts
  void (*call)(const void* task, size_t index) = nullptr;
  const void* task = nullptr;
};

// A parallel region: several stages with one fork and one join. Its tasks are handed out in order.
using Region = std::span<const Stage>;
constexpr size_t kMostStages = 8;

inline size_t tasksIn(Region region) {
  size_t count = 0;
  for (const Stage& stage : region) count += stage.count;
  return count;
}

// Threads that share a region: pagewise's own pool, or those of the program that embeds it.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  // Runs the tasks on at most `threads` threads, the caller among them, and returns when all have finished.
  // If tasks throw, those that wait for them never start, and the exception of the first in order is
  // rethrown.
  virtual void run(Region region, int threads) = 0;

  // A region of one stage.
  template <class Task>
  void forEach(size_t count, int threads, const Task& task) {
    const Stage stage = Stage::of(count, task);
    if (count == 1) task(0);
    if (count > 1) run({&stage, 1}, threads);
  }

 protected:
  template <class Action>
  static void runAlone(Region region, const Action& beforeTask) {
    for (const Stage& stage : region) {
      for (size_t i = 0; i < stage.count; ++i) {
        beforeTask();
        stage.call(stage.task, i);
      }
    }
  }
};

}  // namespace pagewise::cpu
