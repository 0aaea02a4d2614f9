#include <doctest/doctest.h>

#include <algorithm>
#include <latch>
#include <set>
#include <stdexcept>

#include "test/support/graph_threads.h"

namespace pagewise::test {
namespace {

TEST_CASE("borrowed threads run each task of each loop once") {
  for (const int threads : {1, 2, 5}) {
    // Plain counters, so that ThreadSanitizer checks that a loop's writes are published.
    std::vector<int> calls(100);
    const int failures = runNodes(threads, 40, [&](cpu::Executor& executor, int /*node*/) {
      for (const size_t count : {100, 0, 1, 2})
        executor.forEach(count, threads, [&](size_t i) { ++calls[i]; });
    });
    std::vector<int> expected(100, 40);
    expected[0] = 120;
    expected[1] = 80;
    CHECK_EQ(failures, 0);
    CHECK(calls == expected);
  }
}

TEST_CASE("a loop takes as many borrowed threads as it asks for") {
  for (const int wanted : {4, 2}) {
    std::latch together(wanted);
    std::vector<std::thread::id> ids(200);
    runNodes(4, 1, [&](cpu::Executor& executor, int /*node*/) {
      executor.forEach(ids.size(), wanted, [&](size_t i) {
        if (i < static_cast<size_t>(wanted)) together.arrive_and_wait();
        ids[i] = std::this_thread::get_id();
      });
    });
    CHECK_EQ(std::set(ids.begin(), ids.end()).size(), wanted);
  }
}

TEST_CASE("a failure leaves on the first borrowed thread alone, and the next operator runs") {
  std::atomic<int> finished = 0;
  const int failures = runNodes(3, 30, [&](cpu::Executor& executor, int node) {
    if (node % 3 == 0) throw std::runtime_error("the body failed");
    executor.forEach(50, 3, [&](size_t i) {
      if (node % 3 == 1 && i % 10 == 3) throw std::runtime_error("a task failed");
      if (node % 3 == 2) ++finished;
    });
  });
  CHECK_EQ(failures, 20);
  CHECK_EQ(finished.load(), 500);
}

}  // namespace
}  // namespace pagewise::test
