// Runs the tests whose names contain the first argument, or all, on whichever driver is linked.
#include <chrono>
#include <iostream>

#include "cuda/driver.h"
#include "test/cuda/harness.h"

namespace pagewise::test {
namespace {

std::vector<std::pair<std::string, void (*)()>>& gpuTests() {
  static std::vector<std::pair<std::string, void (*)()>> tests;
  return tests;
}

int runGpuTests(const std::string& wanted) {
  const auto& [driver, absence] = cuda::findDriver();
  if (driver == nullptr) return std::cerr << "no tests ran: " << absence << '\n', 2;
  std::cout << std::unitbuf;
  int ran = 0;
  int failed = 0;
  for (const auto& [name, run] : gpuTests()) {
    if (name.find(wanted) == std::string::npos) continue;
    const auto start = std::chrono::steady_clock::now();
    ++ran;
    try {
      run();
      std::cout << "ok      " << name << " ("
                << (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1) << " ms)\n";
    } catch (const std::exception& error) {
      ++failed;
      std::cout << "FAILED  " << name << ": " << error.what() << '\n';
    }
  }
  std::cout << ran - failed << " of " << ran << " passed on the " << driver->properties().name << '\n';
  return ran == 0 || failed > 0 ? 1 : 0;
}

}  // namespace

GpuTest::GpuTest(const char* name, void (*run)()) { gpuTests().emplace_back(name, run); }

void expectFailure(ErrorCode code, const std::string& text, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    return expect(error.code() == code && message.find(text) != std::string::npos, "'", text,
                  "', got: ", message);
  }
  expect(false, "a failure with '", text, "'");
}

}  // namespace pagewise::test

int main(int count, char** arguments) { return pagewise::test::runGpuTests(count > 1 ? arguments[1] : ""); }
