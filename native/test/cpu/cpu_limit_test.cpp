#include "cpu/cpu_limit.h"

#include <doctest/doctest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <vector>

namespace pagewise::cpu {
namespace {

struct File {
  const char* path;
  const char* text;
};

// A folder that stands for the system's root.
class FakeRoot {
 public:
  FakeRoot() = default;
  FakeRoot(const FakeRoot&) = delete;
  FakeRoot& operator=(const FakeRoot&) = delete;
  ~FakeRoot() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  std::string path() const { return root_.string(); }

  void write(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text;
  }

  // A file of each CPU in turn.
  void writeEach(const char* file, std::initializer_list<const char*> texts) const {
    int cpu = 0;
    for (const char* text : texts)
      write("sys/devices/system/cpu/cpu" + std::to_string(cpu++) + "/" + file, text);
  }

 private:
  std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("pagewise-root-" + std::to_string(getpid()));
};

// The quota on a system made of these files, or 0 for none.
double quotaWith(const char* groups, std::initializer_list<File> files) {
  const FakeRoot root;
  root.write("proc/self/cgroup", groups);
  for (const File& file : files) root.write(std::string("sys/fs/cgroup/") + file.path, file.text);
  return cgroupQuota(root.path()).value_or(0);
}

TEST_CASE("a core counts once, and an efficiency core only if there is no other") {
  const FakeRoot root;
  const auto coresOf = [&](const std::vector<int>& cpus) { return performanceCores(root.path(), cpus); };
  const std::vector<int> all = {0, 1, 2, 3, 4, 5};
  CHECK_EQ(coresOf(all), 0);
  root.writeEach("topology/thread_siblings_list", {"0,3\n", "1,4\n", "2,5\n", "0,3\n", "1,4\n", "2,5\n"});
  CHECK_EQ(coresOf(all), 3);
  CHECK_EQ(coresOf({1, 4}), 1);

  root.writeEach("topology/thread_siblings_list", {"0-1\n", "0-1\n", "2\n", "3\n", "4\n", "5\n"});
  root.write("sys/devices/cpu_atom/cpus", "2,4-5\n");
  CHECK_EQ(coresOf(all), 2);
  CHECK_EQ(coresOf({4, 5}), 2);

  root.write("sys/devices/cpu_atom/cpus", "");
  root.writeEach("cpu_capacity", {"1024\n", "1024\n", "870\n", "870\n", "400\n", "400\n"});
  CHECK_EQ(coresOf(all), 3);
}

TEST_CASE("cgroup v2 quotas") {
  CHECK_EQ(quotaWith("0::/\n", {{"cpu.max", "250000 100000\n"}}), 2.5);
  CHECK_EQ(quotaWith("0::/\n", {{"cpu.max", "max 100000\n"}}), 0);
  CHECK_EQ(quotaWith("0::/a/b\n", {{"a/b/cpu.max", "400000 100000\n"}, {"a/cpu.max", "50000 100000\n"}}),
           0.5);
  CHECK_EQ(quotaWith("0::/host/path\n", {{"cpu.max", "300000 100000\n"}}), 3);
}

TEST_CASE("cgroup v1 quotas") {
  constexpr File kPeriod{"cpu/job/cpu.cfs_period_us", "100000\n"};
  constexpr File kQuota{"cpu/job/cpu.cfs_quota_us", "150000\n"};
  CHECK_EQ(quotaWith("5:memory:/x\n4:cpu,cpuacct:/job\n", {kPeriod, kQuota}), 1.5);
  CHECK_EQ(quotaWith("4:cpuset:/job\n", {kPeriod, kQuota}), 0);
  CHECK_EQ(quotaWith("4:cpu:/job\n", {kPeriod, {kQuota.path, "-1\n"}}), 0);
}

TEST_CASE("missing or garbled cgroup files mean no quota") {
  CHECK_EQ(quotaWith("", {}), 0);
  CHECK_EQ(quotaWith("0::/\n", {{"cpu.max", "lots\n"}}), 0);
}

}  // namespace
}  // namespace pagewise::cpu
