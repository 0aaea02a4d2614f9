#include <cmath>
#include <numeric>

#include "test/support/checks.h"

namespace pagewise::test {
namespace {

TEST_CASE("the delta rule matches float64, and has the same bits token by token") {
  constexpr size_t kDim = 48;
  constexpr size_t kTokens = cpu::kDeltaTokens;
  const Floats start = normals(kDim * kDim, 1);
  Floats vectors = normals(3 * kDim * kTokens, 2);
  for (float& value : vectors) value /= 7;
  const auto tokenAt = [&](size_t i, Floats& outputs) {
    const float* query = &vectors[3 * kDim * i];
    return cpu::DeltaToken{query, query + kDim,      query + 2 * kDim, 0.9F, 0.1F * static_cast<float>(i),
                           0.5F,  &outputs[kDim * i]};
  };

  forEachIsa([&](const cpu::Isa& isa) {
    if (isa.target.operators.deltaRule == nullptr) return;
    Floats outputs(kDim * kTokens);
    Floats state(start.size());
    std::vector<cpu::DeltaToken> tokens(kTokens);
    for (size_t i = 0; i < kTokens; ++i) tokens[i] = tokenAt(i, outputs);
    isa.target.operators.deltaRule(start.data(), state.data(), kDim, tokens.data(), kTokens);

    double errors = 0;
    for (size_t row = 0; row < kDim; ++row) {
      std::vector<double> exact(&start[row * kDim], &start[row * kDim] + kDim);
      const auto times = [&](const float* vector) {
        return std::inner_product(exact.begin(), exact.end(), vector, 0.0);
      };
      for (const cpu::DeltaToken& token : tokens) {
        for (double& value : exact) value *= token.decay;
        const double change = token.rate * (token.value[row] - times(token.key));
        for (size_t i = 0; i < kDim; ++i) exact[i] += change * token.key[i];
        errors += std::abs(token.output[row] - token.scale * times(token.query));
      }
      for (size_t i = 0; i < kDim; ++i) errors += std::abs(state[row * kDim + i] - exact[i]);
    }
    // The mean error, of values near 1 that have been rounded some 20 times.
    CHECK_LT(errors / (kDim * (kDim + kTokens)), 2e-7);

    Floats stepOutputs(outputs.size());
    Floats stepState = start;
    for (size_t i = 0; i < kTokens; ++i) {
      const cpu::DeltaToken token = tokenAt(i, stepOutputs);
      isa.target.operators.deltaRule(stepState.data(), stepState.data(), kDim, &token, 1);
    }
    CHECK(stepOutputs == outputs);
    CHECK(stepState == state);
  });
}

}  // namespace
}  // namespace pagewise::test
