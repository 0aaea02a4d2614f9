// Bad layers and bad tensors get an error that names the cause.
#include <algorithm>
#include <limits>

#include "attention/kv_rows.h"
#include "attention/one_shot.h"
#include "test/support/checks.h"

namespace pagewise::test {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

void attendOnce(const LayerSpec& spec, const cpu::Isa& isa, const Tensors& tensors,
                const std::atomic<bool>* cancelled = nullptr) {
  Floats out(tensors.q.size());
  OneShot(chooseLayer(spec, isa), true, {tensors.q, out}, {tensors.k, tensors.v}, true,
          workersOf(kManyThreads))
      .run(cancelled);
}

TEST_CASE("a layer that pages cannot hold is refused with its label") {
  const auto refuse = [](ErrorCode code, const char* text, Shape shape,
                         void (*change)(LayerSpec&) = nullptr) {
    LayerSpec spec = specOf(shape, KvType::kF16, KvType::kF16);
    if (change != nullptr) change(spec);
    checkFails(code, concat("layer 3: ", text), [&] { chooseLayer(spec, cpu::defaultIsa(), "layer 3: "); });
  };
  constexpr Shape kFine{4, 2, 40, 40};
  refuse(ErrorCode::kRange, "kvHeads", {4, 0, 32, 32});
  refuse(ErrorCode::kRange, "queryHeads", {5, 2, 32, 32});
  refuse(ErrorCode::kRange, "keyDim", {4, 2, 12, 32});
  refuse(ErrorCode::kRange, "valueDim", {4, 2, 32, 1032});
  refuse(ErrorCode::kRange, "valueDim", {4, 2, 32, 64}, [](LayerSpec& spec) { spec.kv.valueInKey = true; });
  refuse(ErrorCode::kRange, "sinks", kFine, [](LayerSpec& spec) { spec.sinks = {1}; });
  refuse(ErrorCode::kRange, "rope", kFine, [](LayerSpec& spec) { spec.rope = Rope{{1, 1}, false, 37}; });
  refuse(ErrorCode::kUnsupported, "keyDim is 40", kFine,
         [](LayerSpec& spec) { spec.kv.keyType = KvType::kQ8_0; });
}

TEST_CASE("values that are not finite or do not fit are named") {
  const LayerSpec spec = specOf({2, 1, 24, 24}, KvType::kF16, KvType::kF16);
  forEachIsa([&](const cpu::Isa& isa) {
    const auto refuse = [&](Floats Tensors::* tensor, size_t index, float value, const char* text) {
      Tensors tensors = randomTensors(spec, 19, 1);
      (tensors.*tensor)[index] = value;
      checkFails(ErrorCode::kRange, text, [&] { attendOnce(spec, isa, tensors); });
    };
    refuse(&Tensors::q, 911, kNaN, "q[911] must be finite, got NaN");
    refuse(&Tensors::k, 0, -kInfinity, "k[0] must be finite, got -Infinity");
    refuse(&Tensors::v, 455, 65520, "v[455] is too large for f16");
  });
}

TEST_CASE("logits that overflow f32 are an error, not NaN in the output") {
  for (const KvType type : {KvType::kF32, KvType::kBf16, KvType::kQ8_0}) {
    const LayerSpec spec = specOf({1, 1, 32, 32}, type, type);
    INFO(describe(spec));
    for (const float key : {1e6F, -1e6F}) {
      Tensors tensors = randomTensors(spec, 3, 2);
      std::ranges::fill(tensors.q, 1e36F);
      std::ranges::fill(tensors.k, key);
      forEachIsa([&](const cpu::Isa& isa) {
        checkFails(ErrorCode::kRange, "overflows", [&] { attendOnce(spec, isa, tensors); });
      });
    }
  }
}

TEST_CASE("a query that its rotation would take past f32 is refused") {
  LayerSpec spec = specOf({1, 1, 32, 32}, KvType::kQ8_0, KvType::kQ8_0);
  spec.kv.hadamard = true;
  Tensors tensors = randomTensors(spec, 3, 2);
  std::fill_n(tensors.q.begin(), 4, 3e38F);
  forEachIsa([&](const cpu::Isa& isa) {
    checkFails(ErrorCode::kRange, "q[0] is too large", [&] { attendOnce(spec, isa, tensors); });
  });
}

TEST_CASE("tensors of the wrong length are refused") {
  const LayerSpec spec = specOf({2, 1, 8, 8}, KvType::kF32, KvType::kF32);
  const auto refuse = [&](Floats Tensors::* tensor, size_t size, const char* text) {
    Tensors tensors = randomTensors(spec, 4, 3);
    (tensors.*tensor).resize(size);
    checkFails(ErrorCode::kRange, text, [&] { attendOnce(spec, cpu::defaultIsa(), tensors); });
  };
  refuse(&Tensors::q, 63, "q must have a length");
  refuse(&Tensors::q, 80, "q must have no more tokens than k");
  refuse(&Tensors::k, 0, "k must have a length");
  refuse(&Tensors::v, 24, "v must have length 32");
}

TEST_CASE("a cancelled call throws ABORTED") {
  const LayerSpec spec = specOf({2, 1, 8, 8}, KvType::kF32, KvType::kF32);
  const std::atomic<bool> cancelled = true;
  checkFails(ErrorCode::kAborted, "aborted",
             [&] { attendOnce(spec, cpu::defaultIsa(), randomTensors(spec, 300, 4), &cancelled); });
}

TEST_CASE("a batch with no tokens reads and writes nothing") {
  const Layer layer = chooseLayer(specOf({2, 1, 8, 8}, KvType::kF16, KvType::kF16), cpu::defaultIsa());
  const Run empty{nullptr, 0, 0};
  for (const size_t count : {0, 1}) {
    CHECK_NOTHROW(writeKv({&layer, {}, {&empty, count}, {}}, workersOf(2)));
    CHECK_NOTHROW(attend({&layer, {}, {&empty, count}, {}, {}}, workersOf(2)));
  }
}

TEST_CASE("an instruction set that cannot run is refused") {
  checkFails(ErrorCode::kUnsupported, "it can run portable", [] { cpu::findIsa("mmx"); });
  for (const cpu::Isa& isa : cpu::knownIsas()) {
    if (!isa.available)
      checkFails(ErrorCode::kUnsupported, std::string(isa.name), [&] { cpu::findIsa(isa.name); });
  }
}

}  // namespace
}  // namespace pagewise::test
