#pragma once

#include <thread>

#ifdef PAGEWISE_X86
#include <immintrin.h>
#endif

namespace pagewise::cpu {

// Tells the core that this thread is only waiting.
inline void relax() {
#if defined(PAGEWISE_X86)
  _mm_pause();
#elif defined(PAGEWISE_ARM)
  asm volatile("yield");
#endif
}

// A long wait gives up the core, in case the thread that it waits for has none.
template <class Condition>
void spinUntil(const Condition& condition) {
  for (int spins = 0; !condition();) {
    if (spins < 4096) {
      ++spins;
      relax();
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace pagewise::cpu
