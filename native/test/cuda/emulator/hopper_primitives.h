// cuda/hopper_primitives.cuh on the CPU. What only steers the compiler or the register file does nothing.
#pragma once

#include "test/cuda/emulator/primitives.h"

namespace pagewise::cuda {

void syncWarp();
int sameInWarp(int value);
bool isElected();
void commitCopies();
void namedBarrier(int number, int threads);
void passNamedBarrier(int number, int threads);
void initMbarrier(std::byte* mbarrier, int arrivals);
void arrive(std::byte* mbarrier);
void arriveExpecting(std::byte* mbarrier, int bytes);
void copyBoxLater(std::byte* to, const void* map, int x2, int x3, int x4, std::byte* mbarrier);
void waitForPhase(std::byte* mbarrier, int parity);
void commitProducts();

inline void showWritesToEngines() {}
inline void beginProducts() {}
template <int kRegisters>
void shrinkRegistersTo() {}
template <int kRegisters>
void growRegistersTo() {}
template <class Values>
void pinRegisters(Values& /*values*/) {}

namespace emulator {

// One thread's part in a wgmma.
struct Product {
  float* sums;
  const uint32_t* fragment;  // the first operand, or null if `a` describes it
  uint64_t a;
  uint64_t b;
  int columns;
  bool bf16;
  bool adds;
  bool transposed;
};

void multiplyLater(const Product& product);
void waitForProducts(int latest);
void waitForBatches(int latest);

}  // namespace emulator

template <int kLatest>
void waitForBatches() {
  emulator::waitForBatches(kLatest);
}

template <int kLatest, class Values>
void waitForProducts(Values& /*sums*/) {
  emulator::waitForProducts(kLatest);
}

template <int kColumns, bool kBf16, bool kAdds>
void multiplyFromShared(float* sums, uint64_t a, uint64_t b) {
  emulator::multiplyLater({sums, nullptr, a, b, kColumns, kBf16, kAdds, true});
}

template <int kColumns, bool kBf16, bool kAdds, bool kTransposed>
void multiplyFromRegisters(float* sums, const uint32_t* a, uint64_t b) {
  emulator::multiplyLater({sums, a, 0, b, kColumns, kBf16, kAdds, kTransposed});
}

}  // namespace pagewise::cuda
