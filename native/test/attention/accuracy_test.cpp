// Errors against inputs that were never rounded: the storage type's and the kernel's together.
#include <cstdio>

#include "test/support/cases.h"
#include "test/support/checks.h"

namespace pagewise::test {
namespace {

// bench/README.md quotes these lines.
void report(const char* what, const Layer& layer, double error) {
  std::printf("[%s] %s: %.4g\n", what, describeKernel(layer).c_str(), error);
}

LayerSpec withTypes(LayerSpec spec, KvType keyType, KvType valueType) {
  spec.kv.keyType = keyType;
  spec.kv.valueType = valueType;
  return spec;
}

TEST_CASE("one query on 4096 keys is no less accurate than in the better peer") {
  struct Expected {
    KvType keyType;
    KvType valueType;
    double bound;
  };
  constexpr Expected kTable[] = {
      {KvType::kF32, KvType::kF32, 1.2e-6},   {KvType::kF16, KvType::kF16, 3.0e-4},
      {KvType::kBf16, KvType::kBf16, 3.1e-3}, {KvType::kQ8_0, KvType::kQ8_0, 9.7e-3},
      {KvType::kQ8_0, KvType::kQ5_1, 3.9e-2}, {KvType::kQ4_0, KvType::kQ4_0, 0.127},
      {KvType::kI16, KvType::kI16, 3.0e-4},   {KvType::kI8, KvType::kI8, 1.4e-2}};
  constexpr double kBoundWithBf16Queries = 3.8e-3;
  const LayerSpec shape = specOf({32, 8, 128, 128}, KvType::kF32, KvType::kF32);
  const Tensors tensors = randomTensors(shape, 4096, 1, 4095);
  const Reference reference(shape, tensors);
  for (const Expected& row : kTable) {
    const LayerSpec spec = withTypes(shape, row.keyType, row.valueType);
    INFO(describe(spec));
    forEachKernel(spec, [&](const cpu::Isa& isa, const Layer& layer) {
      const double error = reference.error(attendAll(spec, isa, tensors));
      report("accuracy", layer, error);
      CHECK_LE(error, roundsQueriesToBf16(layer) ? kBoundWithBf16Queries : row.bound);
    });
  }
}

TEST_CASE("576/512 with V in K stays within q8_0's error (llama.cpp 25382)") {
  LayerSpec spec = specOf({16, 1, 576, 512}, KvType::kQ8_0, KvType::kQ8_0);
  spec.kv.valueInKey = true;
  const Tensors tensors = randomTensors(spec, 200, 2, 199);
  const Reference reference(spec, tensors);
  forEachKernel(spec, [&](const cpu::Isa& isa, const Layer&) {
    CHECK_LE(reference.error(attendAll(spec, isa, tensors)), 9.7e-3);
  });
}

TEST_CASE("two K channels with a bias of 500 ruin q4_0, but not f16 (llama.cpp 21385)") {
  const LayerSpec shape = specOf({8, 1, 128, 128}, KvType::kF32, KvType::kF32);
  Tensors tensors = randomTensors(shape, 256, 3, 255);
  for (size_t key = 0; key < tensors.k.size(); key += 128) {
    tensors.k[key + 5] += 500;
    tensors.k[key + 69] += 500;
  }
  const Reference reference(shape, tensors);
  forEachIsa([&](const cpu::Isa& isa) {
    const auto errorOf = [&](KvType keyType, bool hadamard) {
      LayerSpec spec = withTypes(shape, keyType, KvType::kF32);
      spec.kv.hadamard = hadamard;
      const double error = reference.error(attendAll(spec, isa, tensors));
      if (&isa == options().isas.back()) report("biased keys", chooseLayer(spec, isa), error);
      return error;
    };
    // f16 holds 500 to within 1/8, which moves a logit by about 0.01. A block of q4_0 has steps of 62.
    CHECK_LT(errorOf(KvType::kF16, false), 0.02);
    CHECK_GT(errorOf(KvType::kQ4_0, false), 0.3);
    CHECK_LT(errorOf(KvType::kQ8_0, true), errorOf(KvType::kQ8_0, false));
  });
}

TEST_CASE("recorded attention cases, fed in uneven chunks") {
  const std::vector<RecordedLayer> layers = denseLayers();
  REQUIRE_FALSE(layers.empty());
  std::printf("[cases] %zu dense layers\n", layers.size());
  // Float64 differs from the recordings by up to 6e-7, and rounding K and V costs about 3e-4 in f16 and 3e-3
  // in bf16. A window that is off by one costs more than 1e-2. q8_0 rounds three times as coarsely as bf16.
  constexpr std::pair<KvType, double> kBounds[] = {{KvType::kF32, 2e-6},  {KvType::kF16, 1e-3},
                                                   {KvType::kBf16, 8e-3}, {KvType::kQ8_0, 2.4e-2},
                                                   {KvType::kI16, 1e-3},  {KvType::kI8, 2.4e-2}};
  for (const RecordedLayer& recorded : layers) {
    for (const auto& bound : kBounds) {
      if (options().small && bound.first == KvType::kF16) continue;
      const LayerSpec spec = withTypes(recorded.spec, bound.first, bound.first);
      INFO(recorded.name, ": ", describe(spec));
      forEachKernel(spec, [&](const cpu::Isa& isa, const Layer&) {
        const Floats out = attendAll(spec, isa, recorded.tensors, {{19, 1, 1, 7, 33, 2}, 2});
        CHECK_LE(relativeError(out, recorded.out), bound.second);
      });
    }
  }
}

}  // namespace
}  // namespace pagewise::test
