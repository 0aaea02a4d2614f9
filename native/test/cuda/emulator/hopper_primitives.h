// cuda/hopper_primitives.cuh on the CPU. What only steers the compiler or the register file does nothing.
#pragma once

#include "test/cuda/emulator/primitives.h"

namespace pagewise::cuda {

void syncWarp();
void namedBarrier(int number, int threads);
void initMbarrier(std::byte* mbarrier, int arrivals);
void arrive(std::byte* mbarrier);
void arriveAfterCopies(std::byte* mbarrier);
void waitForPhase(std::byte* mbarrier, int parity);
void commitProducts();

inline void showWritesToProducts() {}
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
  uint64_t b;  // transposed unless there is a fragment
  int columns;
  bool bf16;
  bool adds;
};

void multiplyLater(const Product& product);
void waitForProducts(int latest);

}  // namespace emulator

template <int kLatest, class Values>
void waitForProducts(Values& /*sums*/) {
  emulator::waitForProducts(kLatest);
}

template <int kColumns, bool kBf16, bool kAdds>
void multiplyTransposed(float* sums, uint64_t a, uint64_t b) {
  emulator::multiplyLater({sums, nullptr, a, b, kColumns, kBf16, kAdds});
}

template <int kColumns, bool kBf16>
void multiplyFromRegisters(float* sums, const uint32_t* a, uint64_t b) {
  emulator::multiplyLater({sums, a, 0, b, kColumns, kBf16, true});
}

}  // namespace pagewise::cuda
