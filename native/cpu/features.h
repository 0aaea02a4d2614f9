#pragma once

namespace pagewise::cpu {

// What both the CPU and the operating system support.
struct Features {
  bool amd = false;
  bool avx2 = false;  // with FMA and F16C
  bool avxvnni = false;
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512vnni = false;
  bool avx512bf16 = false;
  bool amx = false;  // for 8-bit integers
  bool dotprod = false;
};

const Features& features();

}  // namespace pagewise::cpu
