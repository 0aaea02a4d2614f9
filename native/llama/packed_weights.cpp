#include "llama/packed_weights.h"

#include <algorithm>
#include <string_view>

namespace pagewise::llama {
namespace {

// For the rows that fill up a band, which are most of a very small model.
constexpr size_t kSpareBytes = size_t{64} << 20;
constexpr size_t kHugePageBytes = size_t{2} << 20;
// A round of tasks is in memory twice, until its part of the file is let go.
constexpr size_t kBytesPerTask = size_t{1} << 18;
constexpr size_t kTasksPerThread = 16;

}  // namespace

// A token reads all other weights, and only a few of the experts. So when a model is far too large, the room
// goes to the others, and the system keeps the experts that are in demand.
PackedWeights::PackedWeights(const cpu::Isa& isa, size_t modelBytes, size_t packableBytes)
    : isa_(isa),
      packsExperts_(modelBytes / 4 * 3 <= packableBytes),
      capacity_(std::min(modelBytes + modelBytes / 16 + kSpareBytes, packableBytes)) {
  if (failureOf([&] { memory_.emplace(capacity_); })) capacity_ = 0;
}

const cpu::WeightKernel* PackedWeights::kernelFor(ggml_type type) const {
  const bool isKnown = type < cpu::kWeightTypeCount && isa_.target.weights[type].multiply != nullptr;
  return isKnown ? &isa_.target.weights[type] : nullptr;
}

cpu::MatrixStack PackedWeights::stackOf(const Node& tensor, bool areExperts, cpu::Executor& executor,
                                        int threads) {
  cpu::MatrixStack stack{
      .kernel = kernelFor(tensor.type),
      .first = {static_cast<const std::byte*>(tensor.data), tensor.nb[1], static_cast<int>(tensor.ne[1]),
                static_cast<int>(tensor.ne[0])},
      .count = static_cast<int>(tensor.ne[2] * tensor.ne[3]),
      .stride = tensor.nb[tensor.ne[2] == 1 ? 3 : 2],
  };
  if (!isWeights(tensor) || (areExperts && !packsExperts_)) return stack;
  const auto [entry, isNew] = packed_.try_emplace(
      {tensor.data, stack.first.rows, stack.first.columns, stack.count, stack.first.stride, stack.stride});
  if (isNew) {
    const bool isMapped =
        std::string_view(api().ggml_backend_buffer_name(rootOf(tensor).buffer)) == "CPU_Mapped";
    entry->second = pack(stack, isMapped, executor, threads);
  }
  stack.packed = entry->second;
  return stack;
}

const std::byte* PackedWeights::pack(const cpu::MatrixStack& stack, bool isMapped, cpu::Executor& executor,
                                     int threads) {
  const size_t bandBytes = stack.bandBytes();
  const size_t bands = size_t{1} * stack.count * stack.bands();
  const size_t bytes = (bands * bandBytes + cpu::kLineBytes - 1) / cpu::kLineBytes * cpu::kLineBytes;
  if (bytes > capacity_ - used_ || failureOf([&] { memory_->hold(used_, bytes); })) return nullptr;
  std::byte* packed = memory_->data() + used_;
  used_ += bytes;

  const size_t rowBytes =
      stack.first.columns * size_t{1} * stack.kernel->format.blockBytes / stack.kernel->format.blockColumns;
  const auto rowAt = [&](size_t band, int row) {
    row = std::min(static_cast<int>(band % stack.bands()) * cpu::kBandRows + row, stack.first.rows - 1);
    return stack.first.data + band / stack.bands() * stack.stride + row * stack.first.stride;
  };
  const size_t bandsEach = kBytesPerTask / bandBytes + 1;
  const size_t bandsInRound = bandsEach * kTasksPerThread * threads;
  for (size_t start = 0; start < bands; start += bandsInRound) {
    const size_t count = std::min(bandsInRound, bands - start);
    // Two threads that met in a new huge page would each have one cleared.
    executor.forEach(count * bandBytes / kHugePageBytes, threads,
                     [&](size_t page) { packed[start * bandBytes + (page + 1) * kHugePageBytes - 1] = {}; });
    executor.forEach((count + bandsEach - 1) / bandsEach, threads, [&](size_t task) {
      for (size_t band = start + task * bandsEach; band < start + std::min((task + 1) * bandsEach, count);
           ++band)
        stack.pack(band, packed + band * bandBytes);
    });
    // Whoever still reads them, as tied embeddings do, gets them from the file again.
    if (isMapped) dropUnneeded(rowAt(start, 0), rowAt(start + count - 1, cpu::kBandRows - 1) + rowBytes);
  }
  return packed;
}

}  // namespace pagewise::llama
