#include "cpu/features.h"

#include <cstddef>
#include <cstdint>

#if defined(PAGEWISE_X86)
#include <cpuid.h>
#elif defined(PAGEWISE_ARM) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#elif defined(PAGEWISE_ARM) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace pagewise::cpu {
namespace {

#ifdef PAGEWISE_X86

struct Leaf {
  uint32_t eax, ebx, ecx, edx;
};

Leaf cpuid(int leaf, int subleaf) {
  Leaf result{};
  __cpuid_count(leaf, subleaf, result.eax, result.ebx, result.ecx, result.edx);
  return result;
}

// The register sets that the operating system saves.
uint64_t savedState() {
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

template <class... Bits>
bool hasBits(uint64_t word, Bits... bits) {
  return (((word >> bits & 1) != 0) && ...);
}

Features detect() {
  Features cpu;
  const Leaf vendor = cpuid(0, 0);
  cpu.amd = vendor.ebx == 0x68747541;  // "Auth"
  // FMA, OSXSAVE, AVX, F16C
  if (vendor.eax < 7 || !hasBits(cpuid(1, 0).ecx, 12, 27, 28, 29)) return cpu;
  const Leaf extended = cpuid(7, 0);
  cpu.avx2 = hasBits(savedState(), 1, 2) && hasBits(extended.ebx, 5);
  const uint32_t later = extended.eax >= 1 ? cpuid(7, 1).eax : 0;
  cpu.avxvnni = cpu.avx2 && hasBits(later, 4);
  cpu.avx512 = cpu.avx2 && hasBits(savedState(), 5, 6, 7) && hasBits(extended.ebx, 16, 17, 30, 31);
  cpu.avx512vnni = cpu.avx512 && hasBits(extended.ecx, 11);
  cpu.avx512bf16 = cpu.avx512 && hasBits(later, 5);
  cpu.amx = cpu.avx512 && hasBits(savedState(), 17, 18) && hasBits(extended.edx, 24, 25);
  return cpu;
}

#else

Features detect() {
  Features cpu;
#if defined(PAGEWISE_ARM) && defined(__linux__)
  cpu.dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(PAGEWISE_ARM) && defined(__APPLE__)
  int value = 0;
  size_t size = sizeof value;
  cpu.dotprod = sysctlbyname("hw.optional.arm.FEAT_DotProd", &value, &size, nullptr, 0) == 0 && value != 0;
#endif
  return cpu;
}

#endif

}  // namespace

const Features& features() {
  static const Features cpu = detect();
  return cpu;
}

}  // namespace pagewise::cpu
