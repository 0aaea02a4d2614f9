// The kernels against float64, and the same bits however the work is cut.
#include <numeric>

#include "attention/one_shot.h"
#include "cuda/work.h"
#include "test/cuda/driven_cache.h"
#include "test/support/rig.h"

namespace pagewise::test {
namespace {

using enum KvType;

LayerSpec gpuSpec(Shape shape, KvType type = kF16) {
  return onDevice(Device::kCuda, specOf(shape, type, type));
}

void expectClose(const LayerSpec& spec, const Tensors& text, const Floats& out, bool causal = true) {
  LayerSpec stores = onDevice(Device::kCpu, spec);
  stores.sparse = false;
  const double error =
      Reference(stores, asStored(stores, cpu::defaultIsa(), text), causal).worstRowError(out);
  const double bound = rowTolerance(chooseLayer(spec, cpu::defaultIsa()));
  expect(error <= bound, describe(spec), " to be within ", bound, " of float64, got ", error);
}

// The last `queries` of `tokens`, all at once and in chunks.
void check(const LayerSpec& spec, int tokens, int queries, std::initializer_list<int> chunks = {}) {
  const Tensors text = randomTensors(spec, tokens, tokens, tokens - queries);
  const DrivenCache driven(spec);
  const Floats out = driven.attendAll(text);
  expectClose(spec, text, out);
  for (const int chunk : chunks)
    expect(sameBits(driven.attendAll(text, chunk), out), describe(spec),
           " to have the same bits in chunks of ", chunk);
}

Floats attendOnce(const LayerSpec& spec, const Tensors& text, bool causal,
                  std::optional<std::span<const int32_t>> selected = {}) {
  Floats out(text.q.size() / spec.kv.keyDim * spec.kv.valueDim);
  const KvInput input{text.k, spec.kv.valueInKey ? std::nullopt : std::optional<Tensor>(text.v)};
  OneShot(chooseLayer(spec, cpu::defaultIsa()), causal, {text.q, out, selected}, input, false, workersOf(1))
      .run(nullptr);
  return out;
}

const GpuTest shapes("every head size, in every type, with V apart and in K", [] {
  for (int index = 0; index < cuda::kShapeCount; ++index) {
    const auto [keyDim, valueDim] = cuda::shapeAt(index);
    for (const KvType type : {kF16, kBf16, kQ8_0}) {
      LayerSpec spec = gpuSpec({6, 2, keyDim, valueDim}, type);
      check(spec, 2 * cuda::shapeAt(index).blockKeys() + 3, 6, {5});
      spec.kv.kvHeads = 1;
      spec.kv.valueInKey = true;
      check(spec, 2 * cuda::shapeAt(index).blockKeys() + 3, 2);
    }
  }
});

const GpuTest mixed("q8_0 beside f16", [] {
  for (const auto [keyType, valueType] : {std::array{kQ8_0, kF16}, std::array{kF16, kQ8_0}})
    check(onDevice(Device::kCuda, specOf({4, 2, 192, 128}, keyType, valueType)), 100, 3, {1});
});

const GpuTest ratios("any head ratio, in tiles that end inside a token", [] {
  for (const int ratio : {1, 3, 7}) check(gpuSpec({ratio, 1, 64, 64}), 70, 70, {33});
  check(gpuSpec({150, 1, 64, 64}), 70, 2, {1});
  LayerSpec latent = gpuSpec({40, 1, 576, 512});
  latent.kv.valueInKey = true;
  check(latent, 20, 2, {1});
});

const GpuTest segments("a decode that is split along the keys has the bits of a prefill", [] {
  check(gpuSpec({2, 2, 64, 64}), 1030, 10, {1, 3});
  check(gpuSpec({16, 16, 64, 64}), 520, 10, {5});
  check(gpuSpec({2, 1, 512, 512}, kQ8_0), 514, 3, {2});
  // Long enough for the leading segments to be merged in one tile.
  check(gpuSpec({4, 4, 64, 64}), 4200, 2, {1});
});

const GpuTest variants("window, chunks, softcap, sinks and media", [] {
  for (const int window : {1, 37, 300}) {
    LayerSpec spec = gpuSpec({4, 2, 64, 64});
    spec.window = window;
    check(spec, 530, 24, {7});
    std::swap(spec.window, spec.attentionChunk);
    check(spec, 530, 24, {7});
  }
  LayerSpec spec = gpuSpec({4, 1, 128, 128}, kBf16);
  spec.softcap = 1.5;
  spec.sinks = {-30, 0, 4, 30};
  check(spec, 90, 20, {9});

  spec = gpuSpec({2, 1, 64, 64});
  spec.bidirectionalMedia = true;
  Tensors text = randomTensors(spec, 100, 1);
  text.media = {{10, 80}};
  expectClose(spec, text, DrivenCache(spec).attendAll(text));
});

const GpuTest batches("sequences in one step, some on the same pages, get the bits that they get alone", [] {
  const LayerSpec spec = gpuSpec({3, 1, 64, 64});
  const Tensors text = randomTensors(spec, 620, 1);
  const Tensors other = randomTensors(spec, 40, 2);
  const DrivenCache driven(spec);
  const auto trunk = driven.cache->open({});
  driven.step({{trunk, &text, 600}}, false);
  const auto longer = trunk->fork();
  driven.step({{longer, &text, 9, 1}}, false);
  const std::vector<DrivenCache::Row> rows = {
      {trunk->fork(), &text, 1, 2}, {driven.cache->open({}), &other, 40, 3}, {longer, &text, 2, 4}};
  Floats alone;
  for (DrivenCache::Row row : rows) {
    row.sequence = row.sequence->fork();
    const Floats out = driven.step({row});
    alone.insert(alone.end(), out.begin(), out.end());
  }
  expect(sameBits(driven.step(rows), alone), "the same bits");
});

const GpuTest selections("given positions, in any order, and none", [] {
  for (const auto [keyDim, valueDim] : {std::array{128, 128}, std::array{576, 512}}) {
    LayerSpec spec = gpuSpec({3, 1, keyDim, valueDim}, kQ8_0);
    spec.sparse = true;
    spec.kv.valueInKey = keyDim == 576;
    const int width = keyDim == 576 ? 40 : 530;
    const Tensors text = randomTensors(spec, 2 * width, 1, 2 * width - 2);
    // The first token selects nothing, and the second every other key.
    std::vector<int32_t> selected(2 * width, -1);
    const size_t outSize = size_t{3} * valueDim;
    Tensors gathered{width, width - 1, {text.q.begin() + 3 * keyDim, text.q.end()}};
    for (int i = 0; i < width; ++i) {
      const int key = selected[2 * width - 1 - i] = 2 * i + 1;
      gathered.k.insert(gathered.k.end(), &text.k[key * keyDim], &text.k[key * keyDim] + keyDim);
      if (!text.v.empty())
        gathered.v.insert(gathered.v.end(), &text.v[key * valueDim], &text.v[key * valueDim] + valueDim);
    }
    const Floats out = attendOnce(spec, text, true, selected);
    expect(sameBits(std::span(out).first(outSize), Floats(outSize)), "zeros for an empty row");
    expectClose(spec, gathered, {out.begin() + outSize, out.end()});
  }
});

const GpuTest oneShot("one-shot attention that is not causal", [] {
  const LayerSpec spec = gpuSpec({2, 2, 128, 128});
  const Tensors text = randomTensors(spec, 21, 1);
  expectClose(spec, text, attendOnce(spec, text, false), false);
});

const GpuTest overflow("values that f16 cannot hold, and results that f32 cannot, are errors", [] {
  const auto expectRefused = [](KvType type, Floats Tensors::* tensor, float value, const char* message) {
    const LayerSpec spec = gpuSpec({2, 1, 64, 64}, type);
    Tensors text = randomTensors(spec, 3, 1);
    std::fill_n((text.*tensor).begin() + 128, 64, value);
    expectFailure(ErrorCode::kRange, message, [&] { attendOnce(spec, text, true); });
  };
  expectRefused(kF16, &Tensors::q, 1e5, "q[128] is too large for f16");
  expectRefused(kQ8_0, &Tensors::k, -1e5, "k[128] is too large for q8_0 on the GPU");
  expectRefused(kQ8_0, &Tensors::v, 65500, "v[128] is too large for q8_0 on the GPU");
  expectRefused(kBf16, &Tensors::q, 3.4e38F, "the result for token 1, head 0 overflows");
});

}  // namespace
}  // namespace pagewise::test
