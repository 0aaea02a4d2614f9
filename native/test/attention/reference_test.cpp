// Every kernel and layer option against float64, in prefill and in decode.
#include <algorithm>
#include <cmath>

#include "attention/one_shot.h"
#include "test/support/checks.h"

namespace pagewise::test {
namespace {

using Option = void (*)(LayerSpec&, Tensors&);

void withWindow(LayerSpec& spec, Tensors& /*tensors*/) { spec.window = 21; }
void withSoftcap(LayerSpec& spec, Tensors& /*tensors*/) { spec.softcap = 1.5; }
void withHadamard(LayerSpec& spec, Tensors& /*tensors*/) { spec.kv.hadamard = true; }

// Sinks fall on both sides of a row's largest logit.
void withSinks(LayerSpec& spec, Tensors& /*tensors*/) {
  for (int head = 0; head < spec.queryHeads; ++head) spec.sinks.push_back(head % 2 == 0 ? 4.0F : -0.5F);
}

void withMedia(LayerSpec& spec, Tensors& tensors) {
  spec.bidirectionalMedia = true;
  tensors.media = {
      {3, 20}, {tensors.tokens - 9, tensors.tokens - 4}, {tensors.tokens - 4, tensors.tokens - 2}};
}

void withEverything(LayerSpec& spec, Tensors& tensors) {
  for (const Option option : {withWindow, withSoftcap, withHadamard, withSinks, withMedia})
    option(spec, tensors);
}

// One chunk takes the kernels that convert a panel once; single tokens take those that read it in place.
std::vector<Feeding> wholeAndUneven() { return {{}, {{1, 1, 2, 1, 5, 1, 23}, kManyThreads}}; }

// 70 tokens end inside a page of the second softmax block.
void checkWith(LayerSpec spec, Option option) {
  Tensors tensors = randomTensors(spec, 70, 1, options().small ? 59 : 0);
  if (option != nullptr) option(spec, tensors);
  checkAttention(spec, tensors, wholeAndUneven());
}

bool fits(Shape shape, KvType type) {
  return !hasBlocks(type) || (shape.keyDim % kQuantBlock == 0 && shape.valueDim % kQuantBlock == 0);
}

TEST_CASE("lengths 1 to 33 with 1, 4 and 7 query heads per KV head (ik_llama.cpp 34, 363)") {
  for (const KvType type : kAllTypes) {
    for (const int group : {1, 4, 7}) {
      const int kvHeads = options().small ? 1 : 2;
      const LayerSpec spec = specOf({group * kvHeads, kvHeads, 32, 32}, type, type);
      checkAttention(spec, randomTensors(spec, 33, group), {{{1}}, {}});
      if (options().small) continue;
      for (int length = 1; length < 33; ++length)
        checkAttention(spec, randomTensors(spec, length, length), {{}});
    }
  }
}

TEST_CASE("every number of rows in a tile") {
  for (const KvType type : kAllTypes) {
    for (int rows = 1; rows <= (options().small ? 7 : 26); ++rows) {
      // Seven strips of V take a register tile of each width.
      const LayerSpec spec = specOf({rows, 1, 32, hasBlocks(type) ? 224 : 112}, type, type);
      checkAttention(spec, randomTensors(spec, 110, rows, 109), {{}});
    }
  }
}

TEST_CASE("every K type with every V type") {
  for (const KvType keyType : kAllTypes) {
    for (const KvType valueType : kAllTypes) {
      const LayerSpec spec = specOf({2, 1, 64, 32}, keyType, valueType);
      checkWith(spec, withEverything);
      if (!options().small) checkWith(specOf({6, 2, 64, 96}, keyType, valueType), nullptr);
    }
  }
}

TEST_CASE("each layer option alone") {
  for (const KvType type : kAllTypes) {
    for (const Option option : {withWindow, withSoftcap, withSinks, withMedia, withHadamard}) {
      checkWith(specOf({2, 1, 32, 32}, type, type), option);
    }
  }
}

TEST_CASE("media spans stay causal unless the layer asks otherwise") {
  checkWith(specOf({2, 1, 32, 32}, KvType::kF16, KvType::kF16), [](LayerSpec& spec, Tensors& tensors) {
    withMedia(spec, tensors);
    spec.bidirectionalMedia = false;
  });
}

TEST_CASE("windows around the sizes of a page, a block and a segment") {
  for (const int window : {1, 2, 15, 16, 17, 63, 64, 65, 128, 129, 257}) {
    LayerSpec spec = specOf({1, 1, 16, 16}, KvType::kBf16, KvType::kBf16);
    spec.window = window;
    checkAttention(spec, randomTensors(spec, 400, window, options().small ? 370 : 0), wholeAndUneven());
  }
}

TEST_CASE("head sizes from 8 to 1024") {
  for (const Shape shape : {Shape{3, 1, 8, 8},
                            {3, 1, 24, 24},
                            {2, 2, 40, 72},
                            {2, 2, 192, 128},
                            {2, 1, 320, 256},
                            {2, 1, 512, 512},
                            {2, 1, 576, 512},
                            {2, 1, 1024, 1024}}) {
    for (const KvType type : kAllTypes) {
      if (!fits(shape, type)) continue;
      const LayerSpec spec = specOf(shape, type, type);
      const int tokens = options().small ? 18 : 70;
      checkAttention(spec, randomTensors(spec, tokens, 2, tokens - (options().small ? 3 : 12)),
                     wholeAndUneven());
    }
  }
}

TEST_CASE("V in K") {
  for (const Shape shape :
       {Shape{3, 1, 8, 8}, {4, 2, 40, 24}, {2, 1, 96, 64}, {2, 1, 32, 32}, {3, 1, 576, 512}}) {
    for (const KvType type : kAllTypes) {
      if (!fits(shape, type) || (options().small && shape.keyDim > 96)) continue;
      LayerSpec spec = specOf(shape, type, type);
      spec.kv.valueInKey = true;
      checkWith(spec, nullptr);
      checkWith(spec, withEverything);
    }
  }
}

TEST_CASE("logits far outside the range of exp") {
  LayerSpec spec = specOf({2, 1, 8, 8}, KvType::kF32, KvType::kF32);
  // The scale is a whole number in base 2, as the kernels apply it, so that huge logits are exact.
  spec.scale = std::log(2.0);
  Tensors tensors = randomTensors(spec, 600, 3, 590);
  for (float& value : tensors.q) value = std::round(value * 30);
  for (float& value : tensors.k) value = std::round(value * 30);
  checkAttention(spec, tensors, wholeAndUneven());
  for (const double cap : {0.5, 1e-60}) {
    spec.softcap = cap;
    checkAttention(spec, tensors, wholeAndUneven());
  }
}

TEST_CASE("queries of zero weigh all keys alike") {
  for (const KvType type : kAllTypes) {
    checkWith(specOf({1, 1, 32, 32}, type, type),
              [](LayerSpec& /*spec*/, Tensors& tensors) { std::ranges::fill(tensors.q, 0.0F); });
  }
}

TEST_CASE("one-shot attention, causal or not, with more or fewer queries than keys") {
  const LayerSpec spec = specOf({4, 2, 24, 24}, KvType::kF32, KvType::kF32);
  for (const auto& [causal, queries] : {std::pair{true, 37}, {true, 5}, {false, 5}, {false, 90}}) {
    const Tensors tensors = randomTensors(spec, 37, 4, 37 - queries);
    const Reference reference(spec, tensors, causal);
    forEachIsa([&, isCausal = causal](const cpu::Isa& isa) {
      const Layer layer = chooseLayer(spec, isa);
      // The output overwrites the queries.
      Floats out = tensors.q;
      OneShot(layer, isCausal, {out, out}, {tensors.k, tensors.v}, false, workersOf(kManyThreads))
          .run(nullptr);
      CHECK_LE(reference.worstRowError(out), rowTolerance(layer));
    });
  }
}

}  // namespace
}  // namespace pagewise::test
