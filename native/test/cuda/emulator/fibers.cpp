// A block's threads and its shared memory.
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "cuda/work.h"
#include "test/cuda/emulator/emulator.h"
#include "test/cuda/emulator/primitives.h"

namespace pagewise::cuda {
namespace emulator {
namespace {

constexpr size_t kStackBytes = size_t{128} << 10;

enum class State : uint8_t { kRunning, kWaiting, kDone };

// For __builtin_setjmp. swapcontext would make a system call at each of many millions of switches.
struct Context {
  void* words[5];
};

struct Fiber {
  std::unique_ptr<std::byte[]> stack{new std::byte[kStackBytes]};
  Context context{};
  State state = State::kDone;
  void (*operation)() = nullptr;
  const std::function<bool()>* awaited = nullptr;
};

// The driver runs one grid at a time.
std::deque<Fiber> fibers;
Context scheduler;
int block = 0;
int thread = 0;
int threads = 0;
std::vector<std::byte> shared;
void (*kernel)(const void*) = nullptr;
const void* argument = nullptr;

[[gnu::noinline, gnu::no_sanitize_address]] void jumpTo(Context& to) { __builtin_longjmp(to.words, 1); }

[[gnu::noinline, gnu::no_sanitize_address]] void saveAndJump(Context& from, Context& to) {
  if (__builtin_setjmp(from.words) == 0) jumpTo(to);
}

// A caller that saw the body would assume that it leaves most registers and variables alone.
void (*const volatile switchTo)(Context&, Context&) = saveAndJump;

void pause(State state) {
  fibers[thread].state = state;
  switchTo(fibers[thread].context, scheduler);
}

void runFiber() {
  for (;;) {
    pause(State::kDone);
    kernel(argument);
  }
}

[[gnu::noinline, gnu::no_sanitize_address]] void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, runFiber, 0);
  if (__builtin_setjmp(scheduler.words) == 0) setcontext(&context);
}

// Returns whether the warp got any further.
bool runWarp(int warp) {
  const int first = warp * kWarpThreads;
  const Fiber& leader = fibers[first];
  for (bool moved = false;; moved = true) {
    thread = first;
    if (leader.state == State::kDone || (leader.state == State::kWaiting && !(*leader.awaited)()))
      return moved;
    if (leader.operation != nullptr) leader.operation();
    for (; thread < first + kWarpThreads; ++thread) {
      switchTo(scheduler, fibers[thread].context);
      enforce(fibers[thread].state == leader.state && fibers[thread].operation == leader.operation,
              "a warp's lanes come to the same instruction");
    }
  }
}

void runBlock() {
  const int warps = threads / kWarpThreads;
  for (int i = 0; i < threads; ++i) fibers[i].state = State::kRunning;
  for (bool moved = true; std::exchange(moved, false);) {
    for (int i = 0; i < warps; ++i) moved |= runWarp(block % 2 == 0 ? i : warps - 1 - i);
  }
  for (thread = 0; thread < threads; ++thread)
    enforce(fibers[thread].state == State::kDone, "every wait ends");
  endBlock();
}

}  // namespace

void enforce(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "block %d, thread %d broke the rule that %s\n", block, thread, rule);
  std::abort();
}

void runGrid(int blocks, int blockThreads, int sharedBytes, void (*entry)(const void*), const void* given) {
  enforce(blocks > 0 && blockThreads % kWarpThreads == 0, "a grid has blocks of whole warps");
  threads = blockThreads;
  kernel = entry;
  argument = given;
  for (thread = static_cast<int>(fibers.size()); thread < threads; ++thread) start(fibers.emplace_back());
  for (block = 0; block < blocks; ++block) {
    // All ones are NaN in every float type.
    shared = std::vector<std::byte>(sharedBytes, std::byte{0xff});
    runBlock();
  }
}

void joinWarp(void (*operation)()) {
  fibers[thread].operation = operation;
  pause(State::kRunning);
  fibers[thread].operation = nullptr;
}

void waitUntil(const std::function<bool()>& holds) {
  fibers[thread].awaited = &holds;
  pause(State::kWaiting);
}

std::span<std::byte> blockMemory() { return shared; }

}  // namespace emulator

int blockIndex() { return emulator::block; }
int threadIndex() { return emulator::thread; }
int threadCount() { return emulator::threads; }
std::byte* sharedMemory() { return emulator::shared.data(); }

}  // namespace pagewise::cuda
