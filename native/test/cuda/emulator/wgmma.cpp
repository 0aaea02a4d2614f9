// wgmma, for matrices with the 128-byte swizzle. A product reads its operands and writes its sums only when
// it is waited for, so a slot that was released too soon, or a register that was used too soon, shows.
#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <vector>

#include "cuda/work.h"
#include "test/cuda/emulator/emulator.h"
#include "test/cuda/emulator/hopper_primitives.h"

namespace pagewise::cuda {
namespace emulator {
namespace {

constexpr int kDepth = 16;

struct Pending {
  std::vector<Product> open;
  std::deque<std::vector<Product>> batches;
};

Pending pending[kMostThreads];

// Every f16, then every bf16.
const auto widened = [] {
  std::array<std::vector<float>, 2> tables;
  for (int i = 0; i < 2 << 16; ++i) tables[i >> 16].push_back(widen(static_cast<uint16_t>(i), i >> 16 != 0));
  return tables;
}();

// Eight halves of a row. Columns past the first 64 are in further panels.
void readEight(uint64_t descriptor, int row, int column, bool bf16, float* to, int stride) {
  enforce(descriptor >> 46 == 1 << 16, "a descriptor asks for the 128-byte swizzle, with no base offset");
  const auto field = [&](int bit) { return 16 * (descriptor >> bit & 0x3fff); };
  size_t address = field(0) + column / 64 * field(16) + row / 8 * field(32) + row % 8 * 128 + column % 64 * 2;
  address ^= (address >> 7 & 7) << 4;
  enforce(address + 16 <= blockMemory().size(), "a matrix lies in shared memory");
  uint16_t halves[8];
  std::memcpy(halves, &blockMemory()[address], sizeof halves);
  for (int i = 0; i < 8; ++i) to[i * stride] = widened[bf16 ? 1 : 0][halves[i]];
}

int warpIndex() { return threadIndex() / kWarpThreads; }

// One product's 16 rows for this warp. Like mma's, each sum is rounded once.
void multiply(size_t index) {
  const auto ofLane = [&](int lane) -> const Product& {
    return pending[warpIndex() * kWarpThreads + lane].batches.front()[index];
  };
  const Product& product = ofLane(0);
  float a[kWarpRows][kDepth];
  float b[kDepth][128];
  if (product.fragment == nullptr) {
    for (int k = 0; k < kDepth; k += 8) {
      for (int row = 0; row < kWarpRows; ++row)
        readEight(product.a, warpIndex() % 4 * kWarpRows + row, k, product.bf16, &a[row][k], 1);
    }
  } else {
    for (int lane = 0; lane < kWarpThreads; ++lane) {
      for (int i = 0; i < 8; ++i) {
        a[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] =
            widen(static_cast<uint16_t>(ofLane(lane).fragment[i / 2] >> i % 2 * 16), product.bf16);
      }
    }
  }
  for (int k = 0; k < kDepth; k += product.transposed ? 8 : 1) {
    for (int column = 0; column < product.columns; column += product.transposed ? 1 : 8) {
      product.transposed ? readEight(product.b, column, k, product.bf16, &b[k][column], 128)
                         : readEight(product.b, k, column, product.bf16, &b[k][column], 1);
    }
  }
  const int depth = controls().wrongProducts ? kDepth - 1 : kDepth;
  double dots[128];
  for (int row = 0; row < kWarpRows; ++row) {
    // In a decode, most rows are alike.
    const bool repeats = row > 0 && std::ranges::equal(a[row], a[row - 1]);
    for (int column = 0; column < product.columns && !repeats; column += 8) {
      double eight[8] = {};
      for (int k = 0; k < depth; ++k) {
        for (int j = 0; j < 8; ++j) eight[j] += double{a[row][k]} * b[k][column + j];
      }
      std::ranges::copy(eight, dots + column);
    }
    for (int member = 0; member < 4; ++member) {
      float* sums = ofLane(row % 8 * 4 + member).sums + row / 8 * 2;
      for (int column = 2 * member; column < product.columns; column += 8, sums += 4) {
        for (int j = 0; j < 2; ++j)
          sums[j] = static_cast<float>(dots[column + j] + (product.adds ? sums[j] : 0));
      }
    }
  }
}

void multiplyBatch() {
  for (size_t index = 0; index < pending[threadIndex()].batches.front().size(); ++index) multiply(index);
}

}  // namespace

void multiplyLater(const Product& product) { pending[threadIndex()].open.push_back(product); }

void waitForProducts(int latest) {
  for (auto& batches = pending[threadIndex()].batches; std::ssize(batches) > latest; batches.pop_front())
    joinWarp(multiplyBatch);
}

}  // namespace emulator

void commitProducts() {
  emulator::Pending& own = emulator::pending[threadIndex()];
  own.batches.push_back(std::move(own.open));
  own.open.clear();
}

}  // namespace pagewise::cuda
