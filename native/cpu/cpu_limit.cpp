#include "cpu/cpu_limit.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <thread>
#include <vector>

#if defined(__linux__)
#include <sched.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(_WIN32)
#include <windows.h>
#endif

namespace pagewise::cpu {
namespace {

// Unlimited groups hold "max" or -1.
std::optional<double> quotaOf(const std::string& folder, bool unified) {
  double quota = 0;
  double period = 0;
  if (unified) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

// A list such as "0-3,8".
std::set<int> cpusIn(const std::string& path) {
  std::set<int> cpus;
  std::ifstream file(path);
  for (int first = 0; file >> first; file.ignore()) {
    int last = first;
    if (file.peek() == '-') file.ignore() >> last;
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

// Of the cores that this process may use, or 0 if the system does not say.
int countPerformanceCores() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return performanceCores("", cpus);
#elif defined(__APPLE__)
  int cores = 0;
  size_t bytes = sizeof cores;
  return sysctlbyname("hw.perflevel0.physicalcpu", &cores, &bytes, nullptr, 0) == 0 ? cores : 0;
#elif defined(_WIN32)
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &bytes);
  std::vector<std::byte> records(bytes);
  const auto recordAt = [&](size_t at) {
    return reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data() + at);
  };
  if (!GetLogicalProcessorInformationEx(RelationProcessorCore, recordAt(0), &bytes)) return 0;
  // The fastest cores have the highest class.
  std::map<int, int> byClass;
  for (size_t at = 0; at < bytes; at += recordAt(at)->Size)
    ++byClass[recordAt(at)->Processor.EfficiencyClass];
  return byClass.empty() ? 0 : byClass.rbegin()->second;
#else
  return 0;
#endif
}

}  // namespace

int performanceCores(const std::string& root, std::span<const int> cpus) {
  // Intel's efficiency cores are listed. Arm's have under half the capacity of the fastest.
  const std::set<int> efficient = cpusIn(root + "/sys/devices/cpu_atom/cpus");
  constexpr int kFullCapacity = 1024;
  std::map<std::set<int>, int> capacities;  // by the CPUs of each core
  int highest = 0;
  for (const int cpu : cpus) {
    const std::string folder = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const std::set<int> siblings = cpusIn(folder + "/topology/thread_siblings_list");
    if (siblings.empty()) return 0;
    int capacity = kFullCapacity;
    if (std::ifstream file(folder + "/cpu_capacity"); file) file >> capacity;
    capacities[siblings] = efficient.contains(cpu) ? 0 : capacity;
    highest = std::max(highest, capacities[siblings]);
  }
  return static_cast<int>(
      std::ranges::count_if(capacities, [&](const auto& core) { return 2 * core.second >= highest; }));
}

int defaultThreads() {
  static const int threads = [] {
    const int cores = countPerformanceCores();
    return cores > 0 ? std::min(cores, cpuLimit()) : cpuLimit();
  }();
  return threads;
}

std::optional<double> cgroupQuota(const std::string& root) {
  std::optional<double> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container often sees the host's path, with its own group mounted at the top, which this reaches last.
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      if (const auto quota = quotaOf(mount + path, unified))
        tightest = std::min(*quota, tightest.value_or(*quota));
    }
  }
  return tightest;
}

int cpuLimit() {
  double cores = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  // Rounded down: a throttled thread stalls every other one that waits for its tile.
  cores = std::min(cores, cgroupQuota("").value_or(cores));
#endif
  return std::max(1, static_cast<int>(cores));
}

}  // namespace pagewise::cpu
