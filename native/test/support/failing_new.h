#pragma once

namespace pagewise::test {

// While one lives, this thread's operator new succeeds so many times and then throws for good.
class FailingNew {
 public:
  explicit FailingNew(int successes);
  FailingNew(const FailingNew&) = delete;
  FailingNew& operator=(const FailingNew&) = delete;
  ~FailingNew();

  static bool hasFailed();
};

}  // namespace pagewise::test
