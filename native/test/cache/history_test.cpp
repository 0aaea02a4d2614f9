#include "test/cache/history.h"

#include <doctest/doctest.h>

#include <random>
#include <vector>

namespace pagewise::test {

// The cache has no code that depends on the instruction set, so emulators leave this suite out.
TEST_CASE("random histories keep the audit, and every exact token its context" *
          doctest::test_suite("cache")) {
  std::map<std::string, int> events;
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<uint8_t> bytes(700);
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
    REQUIRE_NOTHROW(runHistory(bytes, events));
  }
  for (const char* event : {"full", "shifted", "spliced", "imported", "starved", "reason 0", "reason 2",
                            "reason 4", "reason 5"}) {
    CAPTURE(event);
    CHECK(events[event] > 0);
  }
}

}  // namespace pagewise::test
