// Barriers and asynchronous copies. A copy arrives as late as it may, and until then its place holds NaN.
#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "cuda/work.h"
#include "test/cuda/emulator/emulator.h"
#include "test/cuda/emulator/hopper_primitives.h"

namespace pagewise::cuda {
namespace emulator {
namespace {

struct Copy {
  std::byte* to;
  const std::byte* from;  // null for zeros
  int bytes;
};

// A thread's copies, which arrive in order.
struct Copies {
  std::vector<Copy> all;
  size_t arrived = 0;
  std::vector<size_t> batchEnds;

  void arriveUpTo(size_t end) {
    for (; arrived < end; ++arrived) {
      const auto& [to, from, bytes] = all[arrived];
      from == nullptr ? std::memset(to, 0, bytes) : std::memcpy(to, from, bytes);
    }
  }
};

struct Barrier {
  int expected = 0;
  int arrivals = 0;
  int phase = 0;
  int awaitedBytes = 0;
  std::vector<Copy> boxes;

  void arrive() {
    enforce(++arrivals <= expected, "a barrier gets no more arrivals than it expects");
    if (awaitedBytes == 0) advance();
  }

  void advance() {
    if (arrivals == expected) arrivals = 0, ++phase;
  }
};

Copies copies[kMostThreads];
std::map<int, Barrier> named;
std::map<const std::byte*, Barrier> mbarriers;

bool isShared(const std::byte* start, int bytes) {
  return start >= blockMemory().data() && start + bytes <= blockMemory().data() + blockMemory().size();
}

Barrier& mbarrierAt(const std::byte* place) {
  const auto found = mbarriers.find(place);
  enforce(found != mbarriers.end(), "an mbarrier is initialised before its use");
  return found->second;
}

}  // namespace

void copyLater(std::byte* to, const std::byte* from, int bytes, bool wanted) {
  enforce((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes == 0,
          "a copy is aligned to its size");
  enforce(isShared(to, bytes), "a copy goes to shared memory");
  std::memset(to, 0xff, bytes);
  copies[threadIndex()].all.push_back({to, wanted ? from : nullptr, bytes});
}

void waitForBatches(int latest) {
  Copies& own = copies[threadIndex()];
  if (std::ssize(own.batchEnds) > latest) own.arriveUpTo(own.batchEnds.end()[-1 - latest]);
}

void endBlock() {
  for (Copies& own : copies) {
    enforce(own.arrived == own.all.size(), "a thread waits for its copies before it ends");
    own = {};
  }
  for (const auto& [number, barrier] : named) enforce(barrier.arrivals == 0, "every barrier is completed");
  for (const auto& [place, barrier] : mbarriers) enforce(barrier.boxes.empty(), "every box is waited for");
  named.clear();
  mbarriers.clear();
}

}  // namespace emulator

void commitCopies() {
  emulator::Copies& own = emulator::copies[threadIndex()];
  own.batchEnds.push_back(own.all.size());
}

void waitForCopies() {
  emulator::Copies& own = emulator::copies[threadIndex()];
  own.arriveUpTo(own.all.size());
}

void syncWarp() {
  emulator::joinWarp([] {});
}

void passNamedBarrier(int number, int threads) {
  emulator::named[number].expected = threads;
  emulator::named[number].arrive();
}

void namedBarrier(int number, int threads) {
  const emulator::Barrier& barrier = emulator::named[number];
  const int phase = barrier.phase;
  passNamedBarrier(number, threads);
  emulator::waitUntil([&] { return barrier.phase > phase; });
}

void barrier() { namedBarrier(0, threadCount()); }

void initMbarrier(std::byte* mbarrier, int arrivals) {
  emulator::enforce(emulator::isShared(mbarrier, 8) && sharedAddress(mbarrier) % 8 == 0,
                    "an mbarrier is 8 aligned bytes of shared memory");
  emulator::mbarriers[mbarrier].expected = arrivals;
}

void arrive(std::byte* mbarrier) { emulator::mbarrierAt(mbarrier).arrive(); }

void arriveExpecting(std::byte* mbarrier, int bytes) {
  emulator::mbarrierAt(mbarrier).awaitedBytes += bytes;
  arrive(mbarrier);
}

// The emulated driver's map holds the boxes as they were given.
void copyBoxLater(std::byte* to, const void* map, int x2, int x3, int x4, std::byte* mbarrier) {
  Boxes boxes{};
  std::memcpy(&boxes, map, sizeof boxes);
  const int start[] = {0, 0, x2, x3, x4};
  int pieces = kPanelBytes / 16;
  for (int i = 1; i < 5; ++i) {
    emulator::enforce(start[i] >= 0 && start[i] + boxes.box[i] <= boxes.sizes[i], "a box lies in its tensor");
    pieces *= static_cast<int>(boxes.box[i]);
  }
  emulator::enforce(emulator::isShared(to, 16 * pieces) && sharedAddress(to) % 1024 == 0,
                    "a box goes to shared memory, where the swizzle starts");
  std::memset(to, 0xff, size_t{16} * pieces);
  for (int piece = 0; piece < pieces; ++piece) {
    const std::byte* from = boxes.base + piece % 8 * 16;
    for (uint32_t i = 1, rest = piece / 8; i < 5; rest /= boxes.box[i++])
      from += (start[i] + rest % boxes.box[i]) * boxes.strides[i - 1];
    emulator::mbarrierAt(mbarrier).boxes.push_back({to + 16 * (piece ^ piece / 8 % 8), from, 16});
  }
}

void waitForPhase(std::byte* mbarrier, int parity) {
  emulator::Barrier& barrier = emulator::mbarrierAt(mbarrier);
  emulator::waitUntil([&] {
    for (const auto& [to, from, bytes] : barrier.boxes) {
      std::memcpy(to, from, bytes);
      if ((barrier.awaitedBytes -= bytes) == 0) barrier.advance();
    }
    barrier.boxes.clear();
    return barrier.phase % 2 != parity;
  });
}

}  // namespace pagewise::cuda
