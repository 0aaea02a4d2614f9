// What only the emulator can show: a GPU that is wrong, full or failing, and how much of it is in use.
#include "backends/self_test.h"
#include "cpu/backend/backend.h"
#include "test/cuda/emulator/emulator.h"
#include "test/cuda/mixed_cache.h"

namespace pagewise::test {
namespace {

using cuda::emulator::controls;

const GpuTest selfTest("a kernel that disagrees with the CPU refuses the device", [] {
  const auto specFor = [](Device device, int dim) {
    return onDevice(device, specOf({1, 1, dim, dim}, KvType::kF16, KvType::kF16));
  };
  forgetSelfTests();
  controls().wrongProducts = true;
  const Layer automatic = chooseLayer(specFor(Device::kAuto, 64), cpu::defaultIsa());
  controls().wrongProducts = false;
  expect(automatic.backend == &cpuBackend() &&
             automatic.fallback.find("differs from the CPU's") != std::string::npos,
         "a fallback");
  expectFailure(ErrorCode::kUnsupported, "self-test (64/64",
                [&] { DrivenCache{specFor(Device::kCuda, 128)}; });
  forgetSelfTests();
});

const GpuTest memory("GPU memory is taken as pages are used, stays near maxBytes, and is given back", [] {
  constexpr size_t kMaxBytes = size_t{2} << 20;
  constexpr size_t kGranules = size_t{2 * 64} << 10;
  const DrivenCache driven({{mixedLayers(Device::kCuda)[0]}, {mixedLayers(Device::kCuda)[3]}}, kMaxBytes);
  expect(controls().committedBytes == 0, "none at first");
  const Tensors text = randomTensors(driven.cache->core().model.attention(0), 800, 1);
  for (Token token = 0; token < 12; ++token) {
    driven.step({{driven.cache->open({}), &text, 800, token}}, false);
    expect(controls().committedBytes <= kMaxBytes + kMaxBytes / 4 + kGranules, "little over maxBytes, got ",
           controls().committedBytes);
  }
  expect(driven.cache->stats().evictedBytes > 0, "evictions");
  driven.cache->clear();
  expect(controls().committedBytes == 0, "none after clear");
});

const GpuTest failures("whichever CUDA call fails, the error arrives and nothing wrong stays cached", [] {
  const Tensors text = randomTensors(mixedLayers(Device::kCpu)[0].attention, 40, 1);
  const Prompt prompt{std::vector<Token>(20)};
  const DrivenCache cpu(mixedLayers(Device::kCpu));
  cpu.step({{cpu.cache->open({}), &text, 20}}, false);
  const std::vector<Key> keys = cpu.cache->keysOf(prompt);
  const auto stored = exportAll(cpu, keys);
  const DrivenCache gpu(mixedLayers(Device::kCuda));
  int thrown = 0;
  for (int calls = 0;; ++calls) {
    gpu.cache->clear();
    controls().callsBeforeFailure = calls;
    try {
      importAll(gpu, keys, stored);
      const auto sequence = gpu.cache->pin(prompt);
      gpu.step({{sequence->fork(), &text, 2, 1}, {sequence, &text, 1, 2}});
      sequence->shift(3, 2);
    } catch (const Error& error) {
      expect(error.code() == ErrorCode::kDeviceFailed || error.code() == ErrorCode::kOutOfMemory,
             "the driver's error, got ", error.what());
      ++thrown;
    }
    const bool reached = std::exchange(controls().callsBeforeFailure, -1) < 0;
    gpu.cache->audit();
    expect(gpu.cache->stats().liveBytes == 0, "no page to stay held");
    if (gpu.cache->pin(prompt)->length() == 20) expect(exportAll(gpu, keys) == stored, "the right bytes");
    if (!reached) return expect(thrown == calls, "each of ", calls, " failures to be thrown, got ", thrown);
  }
});

}  // namespace
}  // namespace pagewise::test
