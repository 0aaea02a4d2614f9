// The instructions that a warp runs together, with the fragment layouts of the PTX manual. There `group` is
// lane / 4, and `member` is lane % 4.
#include <cmath>

#include "cuda/work.h"
#include "test/cuda/emulator/emulator.h"
#include "test/cuda/emulator/primitives.h"

namespace pagewise::cuda {
namespace emulator {
namespace {

// One lane's registers. Only one warp is ever between two barriers.
struct Operands {
  float floats[4];
  uint32_t words[6];
  uint16_t row[8];
  int partner;
};

Operands given[kWarpThreads];
Operands results[kWarpThreads];

int lane() { return threadIndex() % kWarpThreads; }

template <bool kBf16>
float elementOf(const uint32_t* words, int index) {
  const auto half = static_cast<uint16_t>(words[index / 2] >> index % 2 * 16);
  return kBf16 ? cpu::floatOf(uint32_t{half} << 16) : fromHalf(half);
}

void shuffle() {
  for (int i = 0; i < kWarpThreads; ++i) results[i].floats[0] = given[given[i].partner].floats[0];
}

// A lane gets elements 2 * member and 2 * member + 1 of row `group`, or if transposed of that column.
template <bool kTransposed>
void distribute() {
  for (int i = 0; i < kWarpThreads; ++i) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto at = [&](int along) -> uint32_t {
        return kTransposed ? given[8 * matrix + along].row[i / 4] : given[8 * matrix + i / 4].row[along];
      };
      results[i].words[matrix] = at(i % 4 * 2) | at(i % 4 * 2 + 1) << 16;
    }
  }
}

// mma.m16n8k16. The products are exact, and their sum is rounded once; a GPU's last bits may differ.
template <bool kBf16>
void multiply() {
  double a[16][16];
  double b[8][16];
  for (int index = 0; index < kWarpThreads; ++index) {
    const int group = index / 4;
    const int member = index % 4;
    for (int i = 0; i < 8; ++i)
      a[group + i / 2 % 2 * 8][2 * member + i % 2 + i / 4 * 8] = elementOf<kBf16>(given[index].words, i);
    for (int i = 0; i < 4; ++i)
      b[group][2 * member + i % 2 + i / 2 * 8] = elementOf<kBf16>(given[index].words + 4, i);
  }
  const int depth = controls().wrongProducts ? 15 : 16;
  for (int index = 0; index < kWarpThreads; ++index) {
    for (int i = 0; i < 4; ++i) {
      double sum = given[index].floats[i];
      for (int k = 0; k < depth; ++k) sum += a[index / 4 + i / 2 * 8][k] * b[index % 4 * 2 + i % 2][k];
      results[index].floats[i] = static_cast<float>(sum);
    }
  }
}

}  // namespace

void loadMatrices(uint32_t (&words)[4], const std::byte* row, bool transposed) {
  enforce(reinterpret_cast<uintptr_t>(row) % 16 == 0, "a matrix's rows are aligned to 16 bytes");
  std::memcpy(given[lane()].row, row, 16);
  joinWarp(transposed ? distribute<true> : distribute<false>);
  std::memcpy(words, results[lane()].words, sizeof words);
}

void multiplyMatrices(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, bool bf16) {
  given[lane()] = {{sums[0], sums[1], sums[2], sums[3]}, {a[0], a[1], a[2], a[3], b0, b1}, {}, 0};
  joinWarp(bf16 ? multiply<true> : multiply<false>);
  std::memcpy(sums, results[lane()].floats, sizeof sums);
}

uint32_t narrow(float value, bool bf16) {
  const uint32_t bits = cpu::bitsOf(value);
  if (std::isnan(value)) return 0x7fff;
  if (bf16) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return std::abs(value) >= 65520 ? (bits >> 16 & 0x8000) | 0x7c00 : cpu::floatToHalf(value);
}

}  // namespace emulator

float shuffleXor(float value, int lanes) {
  emulator::given[emulator::lane()].floats[0] = value;
  emulator::given[emulator::lane()].partner = emulator::lane() ^ lanes;
  emulator::joinWarp(emulator::shuffle);
  return emulator::results[emulator::lane()].floats[0];
}

float fromHalf(uint16_t half) {
  const uint32_t bits = half;
  if ((bits & 0x7c00) != 0x7c00) return cpu::halfToFloat(half);
  return cpu::floatOf((bits & 0x8000) << 16 | 0x7f800000 | (bits & 0x3ff) << 13);
}

float powerOfTwo(float x) { return x < -126 ? 0 : std::exp2(x); }

}  // namespace pagewise::cuda
