// A step's tensors in other types and layouts, for fewer tokens, and on other threads.
#include <algorithm>

#include "cache/step.h"
#include "cpu/half.h"
#include "test/support/checks.h"
#include "test/support/graph_threads.h"

namespace pagewise::test {
namespace {

constexpr int kTokens = 150;
constexpr uint16_t kGap = 0xffff;  // NaN in both types

uint16_t narrowed(KvType type, float value) {
  if (type == KvType::kF16) return cpu::floatToHalf(value);
  return static_cast<uint16_t>((cpu::bitsOf(value) + 0x7fff + (cpu::bitsOf(value) >> 16 & 1)) >> 16);
}

// Values of a 16-bit type that lie head after head, with a gap after each row.
class HeadMajor {
 public:
  HeadMajor(KvType type, int heads, int dim)
      : type_(type), heads_(heads), dim_(dim), bits_(heads * headStride() - 3, kGap) {}

  // Rounds `values` to the type, in place too.
  HeadMajor& fill(Floats& values) {
    for (size_t i = 0; i < values.size(); ++i) {
      const uint16_t rounded = narrowed(type_, values[i]);
      bits_[i / dim_ / heads_ * tokenStride() + i / dim_ % heads_ * headStride() + i % dim_] = rounded;
      values[i] = type_ == KvType::kF16 ? cpu::halfToFloat(rounded) : cpu::floatOf(uint32_t{rounded} << 16);
    }
    return *this;
  }

  const std::vector<uint16_t>& bits() const { return bits_; }

  template <class View = Tensor>
  View view() {
    return {bits_.data(), bits_.size(), type_, tokenStride(), headStride()};
  }

 private:
  size_t tokenStride() const { return dim_ + 3; }
  size_t headStride() const { return kTokens * tokenStride(); }

  KvType type_;
  size_t heads_;
  size_t dim_;
  std::vector<uint16_t> bits_;
};

Step stepFor(const LayerSpec& spec, const cpu::Isa& isa) {
  const auto cache = std::make_shared<Cache>(
      CacheOptions{.layers = {{spec}}, .maxBytes = size_t{1} << 24, .isa = std::string(isa.name)});
  return {cache, {{cache->open({}), std::vector<Token>(kTokens)}}};
}

TEST_CASE("16-bit tensors with strides give the bits of the same values in f32") {
  LayerSpec rotated = specOf({4, 2, 64, 32}, KvType::kQ8_0, KvType::kQ8_0);
  rotated.kv.hadamard = true;
  // 24 columns leave half a vector over with AVX-512.
  for (const LayerSpec& spec : {specOf({6, 2, 24, 40}, KvType::kF32, KvType::kF16), rotated}) {
    for (const KvType type : {KvType::kF16, KvType::kBf16}) {
      const KvShape& kv = spec.kv;
      Tensors tensors = randomTensors(spec, kTokens, 3);
      tensors.k[0] = 3e-6F;  // subnormal in f16
      HeadMajor q = HeadMajor(type, spec.queryHeads, kv.keyDim).fill(tensors.q);
      HeadMajor k = HeadMajor(type, kv.kvHeads, kv.keyDim).fill(tensors.k);
      HeadMajor v = HeadMajor(type, kv.kvHeads, kv.valueDim).fill(tensors.v);
      forEachIsa([&](const cpu::Isa& isa) {
        HeadMajor out(type, spec.queryHeads, kv.valueDim);
        stepFor(spec, isa).attend(0, {q.view(), out.view<OutTensor>()}, {k.view(), v.view()});
        Floats expected = attendAll(spec, isa, tensors);
        CHECK(out.bits() == HeadMajor(type, spec.queryHeads, kv.valueDim).fill(expected).bits());
      });
    }
  }
}

TEST_CASE("the last tokens alone match float64, with the bits that they have among all") {
  LayerSpec chunked = specOf({4, 2, 32, 32}, KvType::kF16, KvType::kF16);
  chunked.attentionChunk = 64;
  for (const LayerSpec& spec : {specOf({4, 2, 32, 32}, KvType::kF16, KvType::kF16), chunked}) {
    const Tensors tensors = randomTensors(spec, kTokens, 4);
    forEachKernel(spec, [&](const cpu::Isa& isa, const Layer& layer) {
      const Floats all = attendAll(spec, isa, tensors);
      for (const int last : {1, 30}) {
        Tensors stored = asStored(spec, isa, tensors);
        stored.firstQuery = kTokens - last;
        stored.q.erase(stored.q.begin(), stored.q.end() - last * 4 * 32);
        Floats out(stored.q.size());
        stepFor(spec, isa).attend(0, {.q = stored.q, .out = out, .lastTokens = std::vector{last}},
                                  {tensors.k, tensors.v});
        CHECK(sameBits(out, std::span(all).last(out.size())));
        CHECK_LT(Reference(spec, stored).worstRowError(out), rowTolerance(layer));
      }
    });
  }
}

TEST_CASE("borrowed threads store and attend with the pool's bits, and pass on a refusal") {
  const LayerSpec spec = specOf({8, 8, 128, 128}, KvType::kF16, KvType::kF16);
  const cpu::Isa& isa = *options().isas.front();
  const Tensors tensors = randomTensors(spec, kTokens, 5);
  Floats wrong = tensors.v;
  wrong.back() = 1e6;
  Floats out(tensors.q.size());
  Step step = stepFor(spec, isa);
  const int failures = runNodes(3, 2, [&](cpu::Executor& executor, int node) {
    step.attend(0, {tensors.q, out}, {tensors.k, node == 0 ? wrong : tensors.v}, {&executor, 3});
  });
  CHECK_EQ(failures, 1);
  CHECK(sameBits(out, attendAll(spec, isa, tensors)));
}

}  // namespace
}  // namespace pagewise::test
