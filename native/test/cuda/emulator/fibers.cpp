// A block's threads, its shared memory, and the primitives that concern them.
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <vector>

#include "cuda/work.h"
#include "test/cuda/emulator/emulator.h"
#include "test/cuda/emulator/primitives.h"

namespace pagewise::cuda {
namespace emulator {
namespace {

constexpr size_t kStackBytes = size_t{128} << 10;

enum class State : uint8_t { kRunning, kAtBarrier, kDone };

// For __builtin_setjmp. swapcontext would make a system call at each of many millions of switches.
struct Context {
  void* words[5];
};

struct Copy {
  std::byte* to;
  const std::byte* from;  // null for zeros
  int bytes;
};

struct Fiber {
  std::unique_ptr<std::byte[]> stack{new std::byte[kStackBytes]};
  Context context{};
  State state = State::kDone;
  void (*operation)() = nullptr;
  std::vector<Copy> copies;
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

[[gnu::noinline, gnu::no_sanitize_address]] void switchTo(Context& from, Context& to) {
  if (__builtin_setjmp(from.words) == 0) jumpTo(to);
}

void pause(State state) {
  fibers[thread].state = state;
  switchTo(fibers[thread].context, scheduler);
}

void runFiber() {
  for (;;) {
    pause(State::kDone);
    kernel(argument);
    enforce(fibers[thread].copies.empty(), "a thread waits for its copies before it ends");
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

// Returns the state that all of the warp's lanes have come to.
State runWarp(int warp) {
  const int first = warp * kWarpThreads;
  for (;;) {
    for (thread = first; thread < first + kWarpThreads; ++thread) {
      switchTo(scheduler, fibers[thread].context);
      enforce(
          fibers[thread].state == fibers[first].state && fibers[thread].operation == fibers[first].operation,
          "a warp's lanes come to the same instruction");
    }
    if (fibers[first].state != State::kRunning) return fibers[first].state;
    fibers[first].operation();
  }
}

void runBlock() {
  const int warps = threads / kWarpThreads;
  for (int waiting = warps; waiting > 0;) {
    waiting = 0;
    for (int i = 0; i < warps; ++i)
      waiting += runWarp(block % 2 == 0 ? i : warps - 1 - i) == State::kAtBarrier ? 1 : 0;
    enforce(waiting == 0 || waiting == warps, "all of a block's warps come to a barrier");
  }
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

// The bytes arrive as late as they may, and until then the place holds NaN.
void copyLater(std::byte* to, const std::byte* from, int bytes, bool wanted) {
  enforce((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes == 0,
          "a copy is aligned to its size");
  enforce(to >= shared.data() && to + bytes <= shared.data() + shared.size(), "a copy goes to shared memory");
  std::memset(to, 0xff, bytes);
  fibers[thread].copies.push_back({to, wanted ? from : nullptr, bytes});
}

}  // namespace emulator

int blockIndex() { return emulator::block; }
int threadIndex() { return emulator::thread; }
int threadCount() { return emulator::threads; }
std::byte* sharedMemory() { return emulator::shared.data(); }
void barrier() { emulator::pause(emulator::State::kAtBarrier); }

void waitForCopies() {
  std::vector<emulator::Copy>& copies = emulator::fibers[emulator::thread].copies;
  for (const auto& [to, from, bytes] : copies)
    from == nullptr ? std::memset(to, 0, bytes) : std::memcpy(to, from, bytes);
  copies.clear();
}

}  // namespace pagewise::cuda
