#pragma once

#include <optional>
#include <string>

namespace pagewise::cpu {

// How many threads this process can keep busy: its affinity mask, capped by a container's CPU quota.
int cpuLimit();

// The tightest CPU quota, in cores, of the process's cgroups and their ancestors. `root` is put before
// /proc and /sys.
std::optional<double> cgroupQuota(const std::string& root);

}  // namespace pagewise::cpu
