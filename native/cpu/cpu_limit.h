#pragma once

#include <optional>
#include <span>
#include <string>

namespace pagewise::cpu {

// How many threads this process can keep busy: its affinity mask, capped by a container's CPU quota.
int cpuLimit();

// How many of those threads are worth having by default: one for each physical core, leaving out efficiency
// cores. Threads meet at every barrier, so the slowest sets the pace.
int defaultThreads();

// The physical performance cores that these CPUs belong to, by Linux's files under `root`, or 0 if it has
// none.
int performanceCores(const std::string& root, std::span<const int> cpus);

// The tightest CPU quota, in cores, of the process's cgroups and their ancestors. `root` is put before
// /proc and /sys.
std::optional<double> cgroupQuota(const std::string& root);

}  // namespace pagewise::cpu
