#include "cpu/thread_pool.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <latch>
#include <set>
#include <stdexcept>

namespace pagewise::cpu {
namespace {

bool runsEachOnce(ThreadPool& pool, size_t count, int threads) {
  std::vector<std::atomic<int>> calls(count);
  pool.forEach(count, threads, [&](size_t i) { ++calls[i]; });
  return std::ranges::all_of(calls, [](const std::atomic<int>& call) { return call == 1; });
}

TEST_CASE("the pool runs each task once") {
  for (const int size : {1, 2, 7}) {
    ThreadPool pool(size);
    for (const size_t count : {0, 1, 2, 7, 1000}) {
      for (const int threads : {1, 3, 64}) CHECK(runsEachOnce(pool, count, threads));
    }
  }
}

TEST_CASE("the pool uses as many threads as asked for, and no more") {
  ThreadPool pool(7);
  for (const int threads : {7, 1, 3}) {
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

TEST_CASE("jobs may share loops, and all finish before the pool is gone") {
  for (const int size : {1, 3}) {
    std::atomic<int> finished = 0;
    {
      ThreadPool pool(size);
      for (int job = 0; job < 40; ++job) pool.submit([&] { finished += runsEachOnce(pool, 50, 3) ? 1 : 0; });
    }
    CHECK_EQ(finished.load(), 40);
  }
}

TEST_CASE("several threads may call the pool at once") {
  ThreadPool pool(3);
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
