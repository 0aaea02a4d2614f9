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
  std::vector<std::pair<Copies*, size_t>> afterCopies;

  void arrive() {
    if (++arrivals == expected) arrivals = 0, ++phase;
  }
};

Copies copies[WgmmaLayout::kThreads];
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

void namedBarrier(int number, int threads) {
  emulator::Barrier& barrier = emulator::named[number];
  const int phase = barrier.phase;
  barrier.expected = threads;
  barrier.arrive();
  emulator::waitUntil([&] { return barrier.phase > phase; });
}

void barrier() { namedBarrier(0, threadCount()); }

void initMbarrier(std::byte* mbarrier, int arrivals) {
  emulator::enforce(emulator::isShared(mbarrier, 8) && sharedAddress(mbarrier) % 8 == 0,
                    "an mbarrier is 8 aligned bytes of shared memory");
  emulator::mbarriers[mbarrier].expected = arrivals;
}

void arrive(std::byte* mbarrier) { emulator::mbarrierAt(mbarrier).arrive(); }

void arriveAfterCopies(std::byte* mbarrier) {
  emulator::Copies& own = emulator::copies[threadIndex()];
  emulator::mbarrierAt(mbarrier).afterCopies.emplace_back(&own, own.all.size());
}

void waitForPhase(std::byte* mbarrier, int parity) {
  emulator::Barrier& barrier = emulator::mbarrierAt(mbarrier);
  emulator::waitUntil([&] {
    for (const auto& [copies, end] : barrier.afterCopies) {
      copies->arriveUpTo(end);
      barrier.arrive();
    }
    barrier.afterCopies.clear();
    return barrier.phase % 2 != parity;
  });
}

}  // namespace pagewise::cuda
