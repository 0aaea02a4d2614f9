// A probe that skipped some of the work that it counts would overstate the machine's limits.
#include <bit>

#include "test/support/checks.h"

namespace pagewise::test {
namespace {

TEST_CASE("the probe of each instruction does as many operations as it claims") {
  forEachIsa([](const cpu::Isa& isa) {
    for (const KvType type : kAllTypes) {
      const auto index = static_cast<int>(type);
      const std::string_view floats = isa.target.keys[0].instruction.name;
      for (const cpu::Instruction& used :
           {isa.target.keys[index].instruction, isa.target.values[index].instruction}) {
        const std::string_view name = used.name;
        INFO(used.name);
        const int depth = name == floats ? 1 : name == "vpdpbusd" || name == "sdot" ? 4 : 2;
        // Every lane starts at 1 and is multiplied by 1, so each round doubles it.
        const float one = name == floats || name == "vdpbf16ps" ? 1 : std::bit_cast<float>(1);
        CHECK_EQ(2 * depth * used.repeat(5, one), 32 * used.operationsPerRound);
      }
    }
  });
}

TEST_CASE("the bandwidth probe reads every word") {
  forEachIsa([](const cpu::Isa& isa) {
    std::vector<std::byte> bytes(512);
    int seen = 0;
    for (size_t at = 0; at < bytes.size(); at += 4) {
      bytes[at] = std::byte{1};
      seen += isa.target.readBytes(bytes.data(), bytes.size()) == 1 ? 1 : 0;
      bytes[at] = std::byte{0};
    }
    CHECK_EQ(seen, 128);
  });
}

}  // namespace
}  // namespace pagewise::test
