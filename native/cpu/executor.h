#pragma once

#include <cstddef>

namespace pagewise::cpu {

// Threads that share a loop: pagewise's own pool, or those of the program that embeds it.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  // Calls task(0) to task(count - 1) on at most `threads` threads, the caller among them, and returns when
  // all have finished. If a task throws, later ones are skipped and the exception is rethrown here.
  template <class Task>
  void forEach(size_t count, int threads, const Task& task) {
    if (count > 1 && threads > 1) {
      share(count, threads, [](const void* self, size_t i) { (*static_cast<const Task*>(self))(i); }, &task);
    } else {
      for (size_t i = 0; i < count; ++i) task(i);
    }
  }

 protected:
  using Call = void (*)(const void* task, size_t index);

 private:
  // forEach, for at least two tasks and two threads.
  virtual void share(size_t count, int threads, Call call, const void* task) = 0;
};

}  // namespace pagewise::cpu
