// Drives one layer as the cache would, over pages that are out of order and full of NaN.
#pragma once

#include <optional>

#include "cpu/aligned_buffer.h"
#include "test/support/tensors.h"

namespace pagewise::test {

// Seven threads whatever the machine has, so that the planner splits work as it would on a large one.
constexpr int kManyThreads = 7;
Workers workersOf(int threads);

struct RigSequence {
  const Tensors* tensors;
  int length = 0;
  std::vector<PageId> pages = {};
  Floats out = {};  // of the tokens that were attended, in order
};

struct Chunk {
  RigSequence* sequence;
  int count;
};

class Rig {
 public:
  // All ones are NaN in every float type, and so in the scales of the quantised ones.
  static constexpr int kNaNBytes = 0xff;

  Rig(const LayerSpec& spec, const cpu::Isa& isa, int pageCount, int fill = kNaNBytes);

  const Layer& layer() const { return layer_; }
  LayerPages pages() const { return {memory_.data(), layer_.kv.pageBytes()}; }

  // Stores the next tokens without attending.
  void store(RigSequence& sequence, int count);

  // Stores and attends, as one batch. Pages that have left the window are first taken out of the tables.
  void step(const std::vector<Chunk>& chunks, int threads);

  // The sequence's tensors, with K and V as they were stored.
  Tensors stored(const RigSequence& sequence) const;

 private:
  std::vector<Run> write(const std::vector<Chunk>& chunks, int threads);

  Layer layer_;
  cpu::AlignedBuffer<std::byte> memory_;
  std::vector<PageId> free_;
};

struct Feeding {
  std::vector<int> chunks = {kMaxTokens};  // repeated, and stretched to the end of a media span
  int threads = 1;
  int fill = Rig::kNaNBytes;
};

// The output for all of the tensors' queries.
Floats attendAll(const LayerSpec& spec, const cpu::Isa& isa, const Tensors& tensors,
                 const Feeding& feeding = {});

Tensors asStored(const LayerSpec& spec, const cpu::Isa& isa, const Tensors& tensors);

}  // namespace pagewise::test
