#include "cache/strand.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "error.h"

namespace pagewise {

// Each job is submitted separately, once the one before it has run. The pool then knows each job's size, and
// can run short ones ahead of long ones.
struct Strand::Queue : std::enable_shared_from_this<Queue> {
  struct Job {
    std::function<void()> run;
    double work;
  };

  std::mutex mutex;
  std::condition_variable idle;
  std::deque<Job> jobs;
  uint64_t started = 0;
  bool running = false;

  void runFirst(std::unique_lock<std::mutex>& lock) {
    running = true;
    ++started;
    {
      const Job job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      job.run();
    }
    lock.lock();
    running = false;
    idle.notify_all();
  }

  void submitFirst(cpu::ThreadPool& pool) {
    pool.submit([self = shared_from_this(), &pool, ticket = started] { self->runSubmitted(pool, ticket); },
                jobs.front().work);
  }

  void runSubmitted(cpu::ThreadPool& pool, uint64_t ticket) {
    std::unique_lock lock(mutex);
    if (started != ticket) return;  // `drain` has started this job already
    // If there is no memory to submit the next job, it runs here.
    do {
      runFirst(lock);
    } while (!jobs.empty() && failureOf([&] { submitFirst(pool); }));
  }
};

void Strand::post(cpu::ThreadPool& pool, std::function<void()> job, double work) {
  if (queue_ == nullptr) queue_ = std::make_shared<Queue>();
  const std::lock_guard lock(queue_->mutex);
  queue_->jobs.push_back({std::move(job), work});
  if (queue_->running || queue_->jobs.size() > 1) return;
  try {
    queue_->submitFirst(pool);
  } catch (...) {
    queue_->jobs.pop_back();
    throw;
  }
}

void Strand::drain() {
  if (queue_ == nullptr) return;
  std::unique_lock lock(queue_->mutex);
  for (;;) {
    queue_->idle.wait(lock, [&] { return !queue_->running; });
    if (queue_->jobs.empty()) return;
    queue_->runFirst(lock);
  }
}

}  // namespace pagewise
