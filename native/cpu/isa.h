// The instruction sets, and which of them this CPU can run.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cpu/kernels.h"

namespace pagewise::cpu {

struct Isa {
  std::string_view name;
  bool available;
  Target target;  // empty unless available
};

// Every instruction set that pagewise knows, on any CPU. One whose default kernels need an optional
// extension also appears without it, under a longer name, so that tests can reach those kernels too.
const std::vector<Isa>& knownIsas();

// The names that users may choose from on this CPU.
std::vector<std::string_view> availableIsaNames();

const Isa& defaultIsa();

// Throws UNSUPPORTED if this CPU cannot run it. An empty name means the default.
const Isa& findIsa(std::string_view name);

}  // namespace pagewise::cpu
