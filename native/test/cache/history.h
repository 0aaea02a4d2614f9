#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

namespace pagewise::test {

// Reads a layout, a budget and a history of cache operations from any bytes, and runs it. After each
// operation the audit must hold, and every sequence must have what its tokens would give in a cold run.
// Throws if not. In some histories memory runs out now and then. Adds to `events` what the history reached.
void runHistory(std::span<const uint8_t> bytes, std::map<std::string, int>& events);

}  // namespace pagewise::test
