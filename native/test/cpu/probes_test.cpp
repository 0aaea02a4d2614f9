// A probe that skipped some of the work that it counts would overstate the machine's limits.
#include "test/support/checks.h"

namespace pagewise::test {
namespace {

TEST_CASE("the FMA probe does as many operations as it claims") {
  forEachIsa([](const cpu::Isa& isa) {
    const cpu::Probes& probes = isa.target.probes;
    // With a factor of 1, each multiply-add adds 1.
    CHECK_EQ(2 * (probes.multiplyAdd(100, 1) - probes.multiplyAdd(0, 1)), 100 * probes.flopsPerRound);
  });
}

TEST_CASE("the bandwidth probe reads every word") {
  forEachIsa([](const cpu::Isa& isa) {
    std::vector<std::byte> bytes(512);
    int seen = 0;
    for (size_t at = 0; at < bytes.size(); at += 4) {
      bytes[at] = std::byte{1};
      seen += isa.target.probes.read(bytes.data(), bytes.size()) == 1 ? 1 : 0;
      bytes[at] = std::byte{0};
    }
    CHECK_EQ(seen, 128);
  });
}

}  // namespace
}  // namespace pagewise::test
