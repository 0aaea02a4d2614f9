// Storing, reading and moving rows.
#include "attention/kv_rows.h"

#include <algorithm>
#include <cmath>

#include "test/support/cases.h"
#include "test/support/checks.h"

namespace pagewise::test {
namespace {

// Copies each token to the slot five further on, in fresh pages, and reads them back.
Tensors moved(const LayerSpec& spec, const cpu::Isa& isa, const Tensors& tensors, int distance) {
  constexpr int kOffset = 5;
  const int pageCount = pagesFor(tensors.tokens + kOffset);
  Rig from(spec, isa, pageCount);
  const Rig to(spec, isa, pageCount);
  RigSequence source{&tensors};
  from.store(source, tensors.tokens);
  const RopeShift turn(from.layer(), distance);
  for (int token = 0; token < tensors.tokens; ++token) {
    const int position = token + kOffset;
    moveRow(from.layer(), turn, from.pages().at(source.pages[token / kPageTokens]), token % kPageTokens,
            to.pages().at(position / kPageTokens), position % kPageTokens);
  }
  std::vector<PageId> table(pageCount);
  for (int page = 0; page < pageCount; ++page) table[page] = page;
  Tensors result = tensors;
  readRows(to.layer(), to.pages(), {table.data(), kOffset, tensors.tokens}, result.k.data(), result.v.data());
  return result;
}

Rope ropeOf(double base, int pairs) {
  Rope rope;
  for (int pair = 0; pair < pairs; ++pair) rope.invFreq.push_back(std::pow(base, -1.0 * pair / pairs));
  return rope;
}

// Keys of one head, rotated for positions from `first` on.
Floats rotated(Floats keys, const Rope& rope, int first) {
  const size_t pairs = rope.invFreq.size();
  for (size_t token = 0; token < keys.size() / (2 * pairs); ++token) {
    float* key = &keys[token * 2 * pairs];
    for (size_t i = 0; i < pairs; ++i) {
      const double angle = static_cast<double>(first + token) * rope.invFreq[i];
      const double x = key[i];
      const double y = key[i + pairs];
      key[i] = static_cast<float>(x * std::cos(angle) - y * std::sin(angle));
      key[i + pairs] = static_cast<float>(x * std::sin(angle) + y * std::cos(angle));
    }
  }
  return keys;
}

// The RMS error of storing N(0, 1), rounded up by a fifth, in the order of kKvTypes.
double roundingOf(KvType type) {
  constexpr double kErrors[] = {0, 2.5e-4, 2e-3, 6.5e-3, 4.6e-2, 5.2e-2, 9.4e-2, 0.104, 1.1e-4, 8.4e-3};
  static_assert(std::size(kErrors) == kKvTypeCount, "each KV type needs a bound in kErrors");
  return kErrors[static_cast<int>(type)];
}

TEST_CASE("ggml's types hold its values in as many bytes") {
  for (const KvType type : {KvType::kQ8_0, KvType::kQ5_1, KvType::kQ5_0, KvType::kQ4_1, KvType::kQ4_0}) {
    const RecordedQuant recorded = quantCase(type);
    const LayerSpec spec = specOf({1, 1, recorded.columns, recorded.columns}, type, type);
    INFO(describe(spec));
    CHECK_EQ(spec.kv.pageBytes() / kPageTokens, 2 * recorded.bytes.size() / recorded.rows);
    forEachIsa([&](const cpu::Isa& isa) {
      const Tensors stored = asStored(spec, isa, {recorded.rows, 0, {}, recorded.input, recorded.input});
      CHECK(sameBits(stored.k, recorded.dequantised));
      CHECK(sameBits(stored.v, recorded.dequantised));
    });
  }
}

TEST_CASE("stored values are close to the inputs, and the same on every instruction set") {
  for (const KvType type : kAllTypes) {
    for (const bool hadamard : {false, true}) {
      LayerSpec spec = specOf(hasBlocks(type) ? Shape{2, 2, 96, 64} : Shape{2, 2, 40, 24}, type, type);
      spec.kv.hadamard = hadamard;
      INFO(describe(spec));
      const Tensors tensors = randomTensors(spec, 35, 1);
      const Tensors portable = asStored(spec, cpu::findIsa("portable"), tensors);
      CHECK_LE(relativeError(portable.k, tensors.k), roundingOf(type));
      CHECK_LE(relativeError(portable.v, tensors.v), roundingOf(type));
      forEachIsa([&](const cpu::Isa& isa) {
        const Tensors stored = asStored(spec, isa, tensors);
        CHECK(sameBits(stored.k, portable.k));
        CHECK(sameBits(stored.v, portable.v));
      });
    }
  }
}

TEST_CASE("16-bit floats round to nearest, ties to even") {
  const Floats input = {1 + 0x1p-11F, 1 + 0x3p-11F, 1 + 0x1p-8F, 1 + 0x3p-8F,
                        0x1p-25F,     -0x3p-25F,    65519,       -0.0F};
  const Floats f16 = {1, 1 + 0x1p-9F, 1 + 0x1p-8F, 1 + 0x3p-8F, 0, -0x1p-23F, 65504, -0.0F};
  const Floats bf16 = {1, 1, 1, 1 + 0x1p-6F, 0x1p-25F, -0x3p-25F, 65536, -0.0F};
  forEachIsa([&](const cpu::Isa& isa) {
    const Tensors stored =
        asStored(specOf({1, 1, 8, 8}, KvType::kF16, KvType::kBf16), isa, {1, 0, {}, input, input});
    CHECK(sameBits(stored.k, f16));
    CHECK(sameBits(stored.v, bf16));
  });
}

TEST_CASE("the largest value that a type accepts stays finite") {
  for (const KvType type : kAllTypes) {
    const LayerSpec spec = specOf({1, 1, 32, 32}, type, type);
    INFO(describe(spec));
    // The limit leaves room for a rotation of 32 values.
    Floats values(32, infoOf(type).largest / (infoOf(type).alwaysRotated ? 8 : 1));
    values[7] = -values[7];
    forEachIsa([&](const cpu::Isa& isa) {
      CHECK_LE(relativeError(asStored(spec, isa, {1, 0, {}, values, values}).k, values), 0.1);
    });
  }
}

TEST_CASE("a row moves with its bits unless its key is turned") {
  for (const KvType type : kAllTypes) {
    LayerSpec spec = specOf({2, 2, 64, 32}, type, type);
    spec.rope = ropeOf(1e4, 16);
    INFO(describe(spec));
    const Tensors tensors = randomTensors(spec, 20, 2);
    forEachIsa([&](const cpu::Isa& isa) {
      const Tensors stored = asStored(spec, isa, tensors);
      CHECK(sameBits(moved(spec, isa, tensors, 0).k, stored.k));
      CHECK(sameBits(moved(spec, isa, tensors, 3).v, stored.v));
    });
  }
}

TEST_CASE("a shift by -16 matches rotation at the new position, for each RoPE base (llama.cpp 12357)") {
  for (const double base : {1e4, 1e6}) {
    for (const KvType type : kAllTypes) {
      LayerSpec spec = specOf({1, 1, 64, 32}, type, type);
      const Rope rope = ropeOf(base, 32);
      spec.rope = rope;
      spec.kv.hadamard = base == 1e6;
      INFO(describe(spec));
      Tensors tensors = randomTensors(spec, 20, 3);
      const Floats expected = rotated(tensors.k, rope, 84);
      tensors.k = rotated(tensors.k, rope, 100);
      forEachIsa([&](const cpu::Isa& isa) {
        // The key is rounded twice.
        CHECK_LE(relativeError(moved(spec, isa, tensors, -16).k, expected),
                 2e-7 + std::sqrt(2) * roundingOf(type));
      });
    }
  }
}

TEST_CASE("a turn that leaves f16's range is clamped") {
  LayerSpec spec = specOf({1, 1, 8, 8}, KvType::kF16, KvType::kF16);
  spec.rope = ropeOf(1, 4);
  const Floats keys(8, 60000);
  forEachIsa([&](const cpu::Isa& isa) { CHECK_EQ(moved(spec, isa, {1, 0, {}, keys, keys}, 1).k[4], 65504); });
}

TEST_CASE("recorded RoPE cases") {
  const std::vector<RecordedRope> cases = ropeCases();
  REQUIRE_FALSE(cases.empty());
  for (const RecordedRope& recorded : cases) {
    for (const auto& shift : recorded.shifted) {
      INFO(recorded.name, " by ", shift.first);
      const Floats keys = moved(recorded.spec, *options().isas.front(), recorded.rotated, shift.first).k;
      // The models round their angles to f32, which costs up to 3e-6 nearby and 5e-5 far away.
      CHECK_LE(relativeError(keys, shift.second), std::abs(shift.first) < 1000 ? 5e-6 : 1e-4);
    }
  }
}

}  // namespace
}  // namespace pagewise::test
