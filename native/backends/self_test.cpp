#include "backends/self_test.h"

#include <cmath>
#include <mutex>
#include <random>
#include <set>

#include "attention/one_shot.h"
#include "cpu/backend/backend.h"
#include "cpu/thread_pool.h"
#include "error.h"

namespace pagewise {
namespace {

// Far above the roundings of 16-bit operands, and far below what one wrong key or column does.
constexpr double kSelfTestBound = 0.02;

struct SelfTests {
  std::mutex mutex;
  std::set<std::string> passed;
  std::string failure;
};

SelfTests& selfTests() {
  static auto* const tests = new SelfTests;
  return *tests;
}

// The relative L2 error of the GPU's result. The rows fill one warp and start another, and their keys lie
// in two segments.
double selfTestError(const Backend& gpu, const LayerSpec& tested, const cpu::Isa& isa) {
  constexpr int kKeys = 270;
  constexpr int kTokens = 6;
  constexpr int kHeads = 3;
  constexpr int kSelected = 70;
  LayerSpec spec;
  spec.kv = tested.kv;
  spec.kv.kvHeads = 1;
  spec.queryHeads = kHeads;
  spec.scale = 3 / std::sqrt(spec.kv.keyDim);
  spec.sparse = tested.sparse;
  spec.window = tested.sparse ? 0 : kSelected;
  spec.softcap = tested.softcap == 0 ? 0 : 2;
  if (!tested.sinks.empty()) spec.sinks = {3, 4, 5};

  std::minstd_rand random;
  const auto tensor = [&](int vectors, int dim) {
    std::vector<float> values(size_t{1} * vectors * dim);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
    return values;
  };
  const std::vector<float> q = tensor(kTokens * kHeads, spec.kv.keyDim);
  const std::vector<float> k = tensor(kKeys, spec.kv.keyDim);
  const std::vector<float> v = tensor(kKeys, spec.kv.valueDim);
  std::vector<int32_t> selected(size_t{kTokens} * kSelected);
  for (int i = 0; i < std::ssize(selected); ++i) selected[i] = 3 * (i % kSelected) + i / kSelected;

  const auto attendOn = [&](const Backend& backend) {
    std::vector<float> out(size_t{kTokens} * kHeads * spec.kv.valueDim);
    QueryInput queries{q, out};
    if (spec.sparse) queries.selected = selected;
    const KvInput input{k, spec.kv.valueInKey ? std::nullopt : std::optional<Tensor>(v)};
    OneShot(layerOn(backend, spec, isa, !spec.sparse), true, queries, input, false,
            {&cpu::ThreadPool::shared(), 1})
        .run(nullptr);
    return out;
  };
  const std::vector<float> expected = attendOn(cpuBackend());
  const std::vector<float> actual = attendOn(gpu);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

}  // namespace

std::string selfTestFailure(const Backend& gpu, const LayerSpec& spec, const cpu::Isa& isa) {
  const KvShape& kv = spec.kv;
  const std::string name =
      concat(kv.keyDim, "/", kv.valueDim, ", K ", infoOf(kv.keyType).name, ", V ",
             kv.valueInKey ? "in K" : infoOf(kv.valueType).name, spec.sparse ? ", sparse" : "",
             spec.softcap == 0 ? "" : ", softcap", spec.sinks.empty() ? "" : ", sinks");
  SelfTests& tests = selfTests();
  const std::lock_guard lock(tests.mutex);
  if (!tests.failure.empty() || tests.passed.contains(name)) return tests.failure;
  const std::string failed = concat("the CUDA self-test (", name, ") failed: ");
  try {
    const double error = selfTestError(gpu, spec, isa);
    if (error < kSelfTestBound) return tests.passed.insert(name), "";
    tests.failure = concat(failed, "the result differs from the CPU's by ", error);
  } catch (const Error& error) {
    // Memory may be free again later.
    if (error.code() == ErrorCode::kOutOfMemory) return failed + error.what();
    tests.failure = failed + error.what();
  }
  return tests.failure;
}

void forgetSelfTests() {
  const std::lock_guard lock(selfTests().mutex);
  selfTests().passed.clear();
  selfTests().failure.clear();
}

}  // namespace pagewise
