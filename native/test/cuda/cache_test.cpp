// Placement, and the cache's operations on pages that are partly on the GPU.
#include <future>

#include "cpu/backend/backend.h"
#include "test/cuda/mixed_cache.h"

namespace pagewise::test {
namespace {

// Runs `act` on a cache with GPU layers and on one without. Both must end with the same tokens, stored values
// and sizes.
void expectAsOnCpu(const std::function<DrivenCache::Handle(const DrivenCache&, const Tensors&)>& act) {
  const Tensors text = randomTensors(mixedLayers(Device::kCpu)[0].attention, 120, 1);
  const DrivenCache gpu(mixedLayers(Device::kCuda));
  const DrivenCache cpu(mixedLayers(Device::kCpu));
  const auto onGpu = act(gpu, text);
  const auto onCpu = act(cpu, text);
  gpu.cache->audit();
  expect(onGpu->length() == onCpu->length(), "the same length");
  expect(gpu.cache->stats().liveBytes == cpu.cache->stats().liveBytes &&
             gpu.cache->stats().cachedBytes == cpu.cache->stats().cachedBytes,
         "the same sizes");
  for (int layer = 0; layer < 4; ++layer) {
    const int first = layer < 2 ? 0 : std::max(0, onGpu->length() - 39);
    const Tensors actual = gpu.read(onGpu, text, layer, first);
    const Tensors expected = cpu.read(onCpu, text, layer, first);
    expect(sameBits(actual.k, expected.k) && sameBits(actual.v, expected.v), "layer ", layer,
           " to store the same bits");
  }
}

const GpuTest copyOnWrite("a shared page is copied before it is written", [] {
  expectAsOnCpu([](const DrivenCache& driven, const Tensors& text) {
    const auto trunk = driven.cache->open({});
    driven.step({{trunk, &text, 37}}, false);
    auto branch = trunk->fork();
    const Tensors other = randomTensors(driven.cache->core().model.attention(0), 60, 2);
    driven.step({{trunk, &other, 5, 1}, {branch, &text, 20, 2}}, false);
    return branch;
  });
});

const GpuTest twins("equal pages of two sequences become one", [] {
  expectAsOnCpu([](const DrivenCache& driven, const Tensors& text) {
    const auto first = driven.cache->open({});
    auto second = driven.cache->open({});
    driven.step({{first, &text, 50}, {second, &text, 50}}, false);
    expect(first->contents().pages[0].at(1) == second->contents().pages[0].at(1), "one page");
    return second;
  });
});

const GpuTest shifts("a shift turns keys as it does on the CPU", [] {
  expectAsOnCpu([](const DrivenCache& driven, const Tensors& text) {
    auto sequence = driven.cache->open({});
    driven.step({{sequence, &text, 110}}, false);
    sequence->shift(5, 21);
    return sequence;
  });
});

const GpuTest hits("a hit equals a cold run, also through a store that the CPU wrote", [] {
  const Tensors text = randomTensors(mixedLayers(Device::kCpu)[0].attention, 56, 1);
  const Prompt prompt{std::vector<Token>(text.tokens)};
  const auto finish = [&](const DrivenCache& driven, int reused) {
    const auto sequence = driven.cache->open(prompt);
    expect(sequence->length() == reused, reused, " tokens to be reused, got ", sequence->length());
    if (reused < 53) driven.step({{sequence, &text, 53 - reused}}, false);
    return driven.step({{sequence, &text, 3}});
  };
  const Floats cold = finish(DrivenCache(mixedLayers(Device::kCuda)), 0);

  const DrivenCache gpu(mixedLayers(Device::kCuda));
  const DrivenCache cpu(mixedLayers(Device::kCpu));
  for (const DrivenCache* driven : {&gpu, &cpu}) driven->step({{driven->cache->open({}), &text, 53}}, false);
  const std::vector<Key> keys = cpu.cache->keysOf({std::vector<Token>(53)});
  const auto stored = exportAll(cpu, keys);
  expect(exportAll(gpu, keys) == stored, "both devices to store the same bytes");
  expect(sameBits(finish(gpu, 53), cold), "a hit to equal the cold run");
  const DrivenCache restored(mixedLayers(Device::kCuda));
  importAll(restored, keys, stored);
  expect(sameBits(finish(restored, 53), cold), "a restored hit to equal the cold run");
});

const GpuTest sharing("a layer that shares KV reads its source's pages", [] {
  const std::vector<LayerRequest> layers = mixedLayers(Device::kCuda);
  const Tensors text = randomTensors(layers[0].attention, 70, 1, 66);
  const Floats out = DrivenCache(layers).attendAll(text);
  const size_t size = out.size() / layers.size();
  expect(sameBits(std::span(out).last(size), std::span(out).subspan(3 * size, size)),
         "the bits of the same layer with KV of its own");
});

const GpuTest threads("threads use the GPU at once", [] {
  const LayerSpec spec = onDevice(Device::kCuda, specOf({2, 1, 64, 64}, KvType::kF16, KvType::kF16));
  const Tensors text = randomTensors(spec, 40, 1);
  const auto run = [&] { return DrivenCache(spec).attendAll(text, 10); };
  std::future<Floats> others[] = {std::async(std::launch::async, run), std::async(std::launch::async, run)};
  const Floats own = run();
  for (auto& other : others) expect(sameBits(other.get(), own), "the same bits");
});

const GpuTest refusals("'cuda' refuses what 'auto' puts on the CPU, for the same reason", [] {
  const auto specWith = [](KvType keyType, KvType valueType, int dim = 64) {
    return specOf({2, 1, dim, dim}, keyType, valueType);
  };
  LayerSpec rotated = specWith(KvType::kQ8_0, KvType::kF16);
  rotated.kv.hadamard = true;
  LayerSpec indexed = specWith(KvType::kF16, KvType::kF16);
  indexed.indexer = Indexer{.heads = 1, .dim = 8, .kept = 4};
  const std::pair<LayerSpec, std::string> refused[] = {
      {specWith(KvType::kF16, KvType::kQ4_0), "not q4_0"},
      {specWith(KvType::kBf16, KvType::kF16), "bf16 only for both"},
      {specWith(KvType::kF16, KvType::kF16, 96), "576/512, not 96/96"},
      {rotated, "Hadamard"},
      {indexed, "indexer"},
  };
  for (const auto& [spec, reason] : refused) {
    const Model model({{onDevice(Device::kAuto, spec)}}, cpu::defaultIsa());
    const std::string fallback = model.attention(0).fallback;
    expect(model.attention(0).backend == &cpuBackend() && fallback.find(reason) != std::string::npos,
           "a fallback for ", reason);
    expectFailure(ErrorCode::kUnsupported, "layers[0].device is 'cuda', but " + fallback,
                  [&] { DrivenCache{onDevice(Device::kCuda, spec)}; });
  }
});

const GpuTest placement("a layer that shares KV runs where its source does", [] {
  const LayerSpec spec = specOf({2, 1, 64, 64}, KvType::kF16, KvType::kF16);
  const auto modelOf = [&](Device source, Device reader) {
    return Model({{onDevice(source, spec)}, {onDevice(reader, spec), 0}}, cpu::defaultIsa());
  };
  expect(describeKernel(modelOf(Device::kAuto, Device::kAuto).attention(1)) ==
             "cuda (K f16 mma.f16, V f16 mma.f16)",
         "the GPU");
  expect(modelOf(Device::kCpu, Device::kAuto).attention(1).backend == &cpuBackend(), "the CPU");
  expectFailure(ErrorCode::kUnsupported, "shares is on the CPU",
                [&] { modelOf(Device::kCpu, Device::kCuda); });
  expectFailure(ErrorCode::kUnsupported, "must be the GPU", [&] { modelOf(Device::kCuda, Device::kCpu); });
});

}  // namespace
}  // namespace pagewise::test
