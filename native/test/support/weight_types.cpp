#include "test/support/weight_types.h"

#include <bit>
#include <cmath>

#include "cpu/half.h"

namespace pagewise::test {
namespace {

using Block = const uint8_t*;

double halfAt(Block bytes) { return cpu::halfToFloat(static_cast<uint16_t>(bytes[0] | bytes[1] << 8)); }
double floatOf(uint32_t high, uint32_t low) { return std::bit_cast<float>(high << 16 | low); }
int shortAt(Block bytes) { return bytes[0] | bytes[1] << 8; }

// Field `index` of `bits` bits. Each run of `run` bytes gives its lowest fields first.
int fieldOf(Block bytes, int bits, int run, int index) {
  const int perRun = run * 8 / bits;
  return bytes[index / perRun * run + index % run] >> index % perRun / run * bits & ((1 << bits) - 1);
}

// Gives these f16 values sizes from 1/32 to 1/2, and leaves their signs.
auto halves(std::vector<int> offsets) {
  return [offsets = std::move(offsets)](uint8_t* block) {
    for (const int at : offsets) block[at + 1] = (block[at + 1] & 0x8f) + 0x28;
  };
}

// The same for the top byte of an f32.
auto floats(int at) {
  return [at](uint8_t* block) { block[at] = (block[at] & 0x81) + 0x3c; };
}

int fiveBits(Block bytes, int i) { return fieldOf(bytes + 4, 4, 16, i) + 16 * fieldOf(bytes, 1, 1, i); }

// The weight of Q4_K or Q5_K with this code.
double nested(Block block, int i, int code) {
  const auto part = [&](int which) {
    const int slice = i / 32;
    const Block bytes = block + 4 + 4 * which;
    const int multiple =
        slice < 4 ? bytes[slice] % 64 : (block[8 + slice] >> 4 * which) % 16 + 16 * (bytes[slice - 4] / 64);
    return halfAt(block + 2 * which) * multiple;
  };
  return part(0) * code - part(1);
}

constexpr int kIq4Levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr double kE2m1Sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

}  // namespace

const std::vector<WeightType>& weightTypes() {
  static const std::vector<WeightType> types = {
      {"f32", 0, 1, 4, floats(3), [](Block b, int) { return floatOf(shortAt(b + 2), shortAt(b)); }},
      {"f16", 1, 1, 2, halves({0}), [](Block b, int) { return halfAt(b); }},
      {"bf16", 30, 1, 2, floats(1), [](Block b, int) { return floatOf(shortAt(b), 0); }},
      {"Q4_0", 2, 32, 18, halves({0}),
       [](Block b, int i) { return halfAt(b) * (fieldOf(b + 2, 4, 16, i) - 8); }},
      {"Q4_1", 3, 32, 20, halves({0, 2}),
       [](Block b, int i) { return halfAt(b) * fieldOf(b + 4, 4, 16, i) + halfAt(b + 2); }},
      {"Q5_0", 6, 32, 22, halves({0}), [](Block b, int i) { return halfAt(b) * (fiveBits(b + 2, i) - 16); }},
      {"Q5_1", 7, 32, 24, halves({0, 2}),
       [](Block b, int i) { return halfAt(b) * fiveBits(b + 4, i) + halfAt(b + 2); }},
      {"Q8_0", 8, 32, 34, halves({0}),
       [](Block b, int i) { return halfAt(b) * static_cast<int8_t>(b[2 + i]); }},
      {"Q2_K", 10, 256, 84, halves({80, 82}),
       [](Block b, int i) {
         const auto part = [&](int which) {
           return halfAt(b + 80 + 2 * which) * fieldOf(b + i / 16, 4, 1, which);
         };
         return part(0) * fieldOf(b + 16, 2, 32, i) - part(1);
       }},
      {"Q3_K", 11, 256, 110, halves({108}),
       [](Block b, int i) {
         const int multiple = fieldOf(b + 96, 4, 8, i / 16) + 16 * fieldOf(b + 104, 2, 4, i / 16) - 32;
         return halfAt(b + 108) * multiple * (fieldOf(b + 32, 2, 32, i) + 4 * fieldOf(b, 1, 32, i) - 4);
       }},
      {"Q4_K", 12, 256, 144, halves({0, 2}),
       [](Block b, int i) { return nested(b, i, fieldOf(b + 16, 4, 32, i)); }},
      {"Q5_K", 13, 256, 176, halves({0, 2}),
       [](Block b, int i) {
         return nested(b, i, fieldOf(b + 48, 4, 32, i) + 16 * fieldOf(b + 16, 1, 32, i));
       }},
      {"Q6_K", 14, 256, 210, halves({208}),
       [](Block b, int i) {
         const int code = fieldOf(b, 4, 64, i) + 16 * fieldOf(b + 128, 2, 32, i) - 32;
         return halfAt(b + 208) * static_cast<int8_t>(b[192 + i / 16]) * code;
       }},
      {"IQ4_NL", 20, 32, 18, halves({0}),
       [](Block b, int i) { return halfAt(b) * kIq4Levels[fieldOf(b + 2, 4, 16, i)]; }},
      {"IQ4_XS", 23, 256, 136, halves({0}),
       [](Block b, int i) {
         const int multiple = fieldOf(b + 4, 4, 1, i / 32) + 16 * fieldOf(b + 2, 2, 1, i / 32) - 32;
         return halfAt(b) * multiple * kIq4Levels[fieldOf(b + 8, 4, 16, i)];
       }},
      {"MXFP4", 39, 32, 17, [](uint8_t* b) { b[0] = b[0] % 8 + 124; },
       [](Block b, int i) {
         const int code = fieldOf(b + 1, 4, 16, i);
         return std::ldexp(code < 8 ? kE2m1Sizes[code] : -kE2m1Sizes[code - 8], b[0] - 127);
       }},
  };
  return types;
}

}  // namespace pagewise::test
