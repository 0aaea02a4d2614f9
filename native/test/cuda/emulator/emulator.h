// What the emulator's parts, and the tests that make it fail, share.
#pragma once

#include <cstddef>
#include <functional>

namespace pagewise::cuda::emulator {

struct Controls {
  int callsBeforeFailure = -1;  // of the driver's calls that can fail; negative for never
  bool wrongProducts = false;
  size_t committedBytes = 0;
};

Controls& controls();

// Ends the process unless a kernel has kept one of the GPU's rules.
void enforce(bool holds, const char* rule);

// Runs the blocks one after another. A warp runs alone as far as the next barrier, and the warps' order turns
// from block to block, so that a missing barrier shows.
void runGrid(int blocks, int threads, int sharedBytes, void (*kernel)(const void*), const void* argument);

// Returns once the whole warp has called it, and `operation` has run for them all.
void joinWarp(void (*operation)());

}  // namespace pagewise::cuda::emulator
