#include "cache/strand.h"

#include <utility>

namespace pagewise {

void Strand::Queue::runAll(std::unique_lock<std::mutex>& lock) {
  for (;;) {
    idle.wait(lock, [&] { return !running; });
    if (jobs.empty()) return;
    running = true;
    {
      const std::function<void()> job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      job();
    }
    lock.lock();
    running = false;
    idle.notify_all();
  }
}

void Strand::post(cpu::ThreadPool& pool, std::function<void()> job) {
  if (queue_ == nullptr) queue_ = std::make_shared<Queue>();
  const std::lock_guard lock(queue_->mutex);
  if (!queue_->scheduled) {
    pool.submit([queue = queue_] {
      std::unique_lock lock(queue->mutex);
      queue->runAll(lock);
      queue->scheduled = false;
    });
    queue_->scheduled = true;
  }
  queue_->jobs.push_back(std::move(job));
}

void Strand::drain() {
  if (queue_ == nullptr) return;
  std::unique_lock lock(queue_->mutex);
  queue_->runAll(lock);
}

}  // namespace pagewise
