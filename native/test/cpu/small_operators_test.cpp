#include <cmath>

#include "test/support/checks.h"

namespace pagewise::test {
namespace {

TEST_CASE("an RMS norm matches float64, in place and with or without weights") {
  forEachIsa([&](const cpu::Isa& isa) {
    if (isa.target.operators.normalise == nullptr) return;
    for (const int count : {16, 112, 4096}) {
      const Floats values = normals(count, 1);
      const Floats weights = normals(count, 2);
      double squares = 0;
      for (const double value : values) squares += value * value;
      Floats plain(count);
      Floats weighted = values;
      isa.target.operators.normalise(values.data(), nullptr, count, 0.25F, plain.data());
      isa.target.operators.normalise(weighted.data(), weights.data(), count, 0.25F, weighted.data());
      for (int i = 0; i < count; ++i) {
        REQUIRE_LT(std::abs(plain[i] * std::sqrt(squares / count + 0.25) / values[i] - 1), 5e-7);
        REQUIRE_EQ(weighted[i], plain[i] * weights[i]);
      }
    }
  });
}

TEST_CASE("streams are mixed and added to as in float64, also with gates that saturate") {
  constexpr int kRows = 3;
  constexpr int kCount = 48;
  const Floats values = normals(size_t{kRows} * kCount, 1);
  Floats gates = normals(values.size(), 2);
  gates[0] = 1e30F;
  gates[1] = -1e30F;
  forEachIsa([&](const cpu::Isa& isa) {
    if (isa.target.operators.mixGated == nullptr) return;
    Floats mixed(kCount);
    Floats added(kCount);
    isa.target.operators.mixGated(values.data(), gates.data(), kRows, kCount, 0.25F, mixed.data());
    isa.target.operators.addScaled(values.data(), 0.3F, &values[kCount], kCount, added.data());
    for (size_t i = 0; i < kCount; ++i) {
      double sum = 0;
      for (size_t at = i; at < values.size(); at += kCount)
        sum += values[at] / (1 + std::exp(-double{gates[at]}));
      REQUIRE_LT(std::abs(mixed[i] - sum / 4), 5e-7);
      REQUIRE_LT(std::abs(added[i] - (values[i] * double{0.3F} + values[kCount + i])), 5e-7);
    }
  });
}

TEST_CASE("a square is transposed and convolved with the bits of scalar code") {
  constexpr size_t kFromStride = 21;
  constexpr size_t kToStride = 35;
  const Floats from = normals(cpu::kSquare * kFromStride, 1);
  const Floats taps = normals(size_t{cpu::kSquare} * cpu::kTaps, 2);
  Floats transposed(cpu::kSquare * kToStride);
  Floats convolved(transposed.size());
  for (size_t row = 0; row < cpu::kSquare; ++row) {
    for (size_t column = 0; column < cpu::kSquare; ++column) {
      transposed[column * kToStride + row] = from[row * kFromStride + column];
      for (size_t tap = 0; tap < cpu::kTaps; ++tap)
        convolved[column * kToStride + row] +=
            from[row * kFromStride + column + tap] * taps[row * cpu::kTaps + tap];
    }
  }
  forEachIsa([&](const cpu::Isa& isa) {
    if (isa.target.operators.transpose == nullptr) return;
    Floats to(transposed.size());
    isa.target.operators.transpose(from.data(), kFromStride, to.data(), kToStride);
    CHECK(to == transposed);
    isa.target.operators.convolve(from.data(), kFromStride, taps.data(), to.data(), kToStride);
    CHECK(to == convolved);
  });
}

}  // namespace
}  // namespace pagewise::test
