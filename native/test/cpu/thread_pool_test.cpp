#include "cpu/thread_pool.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <future>
#include <latch>
#include <set>
#include <stdexcept>
#include <string>

namespace pagewise::cpu {
namespace {

bool runsEachOnce(ThreadPool& pool, size_t count, int threads) {
  std::vector<std::atomic<int>> calls(count);
  pool.forEach(count, threads, [&](size_t i) { ++calls[i]; });
  return std::ranges::all_of(calls, [](const std::atomic<int>& call) { return call == 1; });
}

TEST_CASE("the pool runs each task once") {
  for (const int size : {1, 2, 64}) {
    ThreadPool pool(size);
    for (const size_t count : {0, 1, 2, 7, 1000}) {
      for (const int threads : {1, 3, 64}) CHECK(runsEachOnce(pool, count, threads));
    }
  }
}

TEST_CASE("the pool uses as many threads as asked for, and no more") {
  ThreadPool pool(64);
  for (const int threads : {64, 1, 3, 64}) {
    // Long enough for idle workers to fall asleep.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::latch together(threads);
    std::vector<std::thread::id> ids(200);
    pool.forEach(ids.size(), threads, [&](size_t i) {
      if (i < static_cast<size_t>(threads)) together.arrive_and_wait();
      ids[i] = std::this_thread::get_id();
    });
    CHECK_EQ(std::set(ids.begin(), ids.end()).size(), threads);
  }
}

TEST_CASE("a task's exception reaches the caller, and the pool goes on") {
  ThreadPool pool(4);
  const auto task = [](size_t i) {
    if (i % 10 == 3) throw std::runtime_error("task failed");
  };
  for (const int threads : {1, 4}) {
    CHECK_THROWS_WITH(pool.forEach(100, threads, task), "task failed");
    CHECK(runsEachOnce(pool, 100, threads));
  }
}

TEST_CASE("a stage sees all that the stages which it waits for have written") {
  constexpr size_t kTasks = 70;
  ThreadPool pool(64);
  for (const int threads : {1, 3, 64, 64}) {
    // Plain memory, so that ThreadSanitizer checks the order too.
    std::vector<size_t> first(kTasks);
    std::vector<size_t> second(kTasks);
    std::vector<size_t> sums(kTasks);
    const auto writeFirst = [&](size_t i) {
      std::this_thread::yield();
      first[i] = 1;
    };
    const auto writeSecond = [&](size_t i) { second[i] = 2 * first[kTasks - 1 - i]; };
    const auto add = [&](size_t i) {
      for (size_t j = 0; j < kTasks; ++j) sums[i] += first[j] + second[j];
    };
    const Stage stages[] = {Stage::of(kTasks, writeFirst), Stage{}, Stage::of(kTasks, writeSecond, 1),
                            Stage::of(kTasks, add, 3)};
    pool.run(stages, threads);
    CHECK(sums == std::vector(kTasks, 3 * kTasks));
  }
}

TEST_CASE("the first failure in order is thrown, and the tasks that wait for it never start") {
  ThreadPool pool(8);
  std::latch together(4);
  std::atomic<int> started = 0;
  const auto failing = [&](size_t i) {
    together.arrive_and_wait();
    if (i > 0) throw std::runtime_error(std::to_string(i));
  };
  const auto waiting = [&](size_t /*i*/) { ++started; };
  const Stage stages[] = {Stage::of(4, failing), Stage::of(20, waiting, 1)};
  CHECK_THROWS_WITH(pool.run(stages, 8), "1");
  CHECK_EQ(started.load(), 0);
}

TEST_CASE("a short job runs between two tasks of the long ones that hold every worker") {
  for (const int size : {1, 2, 64}) {
    std::latch allStarted(size);
    std::latch allInTasks(size + 1);
    std::latch submitted(1);
    std::promise<void> shortJob;
    const std::shared_future<void> finished = shortJob.get_future();
    std::atomic<int> sawItFinish = 0;
    const auto task = [&](size_t i) {
      if (i == 0) allInTasks.count_down();
      if (i == 0) return submitted.wait();
      // The limit only keeps a failure from hanging.
      if (finished.wait_for(std::chrono::minutes(1)) == std::future_status::ready) ++sawItFinish;
    };
    {
      ThreadPool pool(size);
      const auto longJob = [&] {
        allStarted.arrive_and_wait();
        pool.forEach(2, size, task);
      };
      for (int job = 0; job < size; ++job) pool.submit(longJob, 8000);
      allInTasks.arrive_and_wait();
      pool.submit([&] { shortJob.set_value(); }, 1000);
      submitted.count_down();
    }
    CHECK_EQ(sawItFinish.load(), size);
  }
}

TEST_CASE("a job is not interrupted by one of about its length, nor at all if it gives no work") {
  for (const double work : {4000, 0}) {
    std::string order;
    {
      ThreadPool pool(1);
      const auto task = [&](size_t i) {
        if (i == 0) pool.submit([&] { order += 'b'; }, work / 4);
        order += 'a';
      };
      std::latch ended(1);
      const auto job = [&] {
        pool.forEach(3, 1, task);
        ended.count_down();
      };
      pool.submit(job, work);
      ended.wait();
    }
    CHECK_EQ(order, "aaab");
  }
}

TEST_CASE("jobs may share loops, and all finish before the pool is gone") {
  for (const int size : {1, 3, 64}) {
    std::atomic<int> finished = 0;
    {
      ThreadPool pool(size);
      for (int job = 0; job < 40; ++job)
        pool.submit([&] { finished += runsEachOnce(pool, 50, 3) ? 1 : 0; }, 1 << (20 - job % 20));
    }
    CHECK_EQ(finished.load(), 40);
  }
}

TEST_CASE("several threads may call the pool at once") {
  ThreadPool pool(64);
  std::atomic<int> finished = 0;
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int round = 0; round < 100; ++round) finished += runsEachOnce(pool, 9, 3) ? 1 : 0;
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK_EQ(finished.load(), 400);
}

}  // namespace
}  // namespace pagewise::cpu
