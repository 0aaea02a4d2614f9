#include "cpu/cpu_limit.h"

#include <doctest/doctest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace pagewise::cpu {
namespace {

struct File {
  const char* path;
  const char* text;
};

// The quota on a system made of these files, or 0 for none.
double quotaWith(const char* groups, std::initializer_list<File> files) {
  const auto root = std::filesystem::temp_directory_path() / ("pagewise-cgroup-" + std::to_string(getpid()));
  const auto write = [](const std::filesystem::path& path, const char* text) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  };
  write(root / "proc/self/cgroup", groups);
  for (const File& file : files) write(root / "sys/fs/cgroup" / file.path, file.text);
  const double quota = cgroupQuota(root.string()).value_or(0);
  std::filesystem::remove_all(root);
  return quota;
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
