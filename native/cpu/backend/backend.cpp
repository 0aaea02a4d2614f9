#include "cpu/backend/backend.h"

#include <algorithm>
#include <cstring>

#include "attention/index_keys.h"
#include "cpu/aligned_buffer.h"
#include "cpu/backend/balance.h"
#include "cpu/backend/dense.h"
#include "cpu/backend/mapping.h"
#include "cpu/backend/row_writer.h"
#include "cpu/backend/sparse.h"

namespace pagewise {
namespace {

class CpuBackend final : public Backend {
 public:
  const char* name() const override { return "cpu"; }

  std::string refusal(const LayerSpec& /*spec*/) const override { return ""; }

  Kernel kernelFor(const LayerSpec& spec, const cpu::Isa& isa, bool readDensely) const override {
    // Sparse layers decode the rows that they gather.
    const auto keyType = static_cast<int>(spec.isSparse() ? KvType::kF32 : spec.kv.keyType);
    const auto valueType = static_cast<int>(spec.isSparse() ? KvType::kF32 : spec.kv.valueType);
    return {
        .runsOn = isa.name,
        // The dense kernels need panels. Sparse layers read single rows, and can pick those out of panels.
        .tokenMajor = !readDensely,
        .smallestSegment = 256,
        .multipliesHalves = false,
        .keys = isa.target.keys[keyType],
        .values = spec.kv.valueInKey ? isa.target.valuesInKeys[keyType] : isa.target.values[valueType],
    };
  }

  // With a stride of a power of two, one head's keys would fall into the same few cache sets on every page.
  size_t pageStride(size_t bytes) const override {
    return bytes % (size_t{16} << 10) != 0 ? bytes : bytes + std::min(bytes / 128, size_t{8} << 10);
  }

  std::shared_ptr<PageMemory> reserve(size_t bytes) const override {
    return std::make_shared<Mapping>(std::max<size_t>(1, bytes));
  }

  // The heap keeps memory between calls, where a new mapping would fault every page in again.
  std::shared_ptr<std::byte> allocate(size_t bytes) const override {
    const auto buffer = std::make_shared<cpu::AlignedBuffer<std::byte>>();
    return {buffer, buffer->reserve(bytes)};
  }

  void copy(std::byte* to, const std::byte* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  std::byte* toHost(std::span<std::byte> data, std::vector<std::byte>& /*buffer*/) const override {
    return data.data();
  }

  void fromHost(std::byte* to, std::span<const std::byte> from) const override {
    if (to != from.data()) copy(to, from.data(), from.size());
  }

  Plan plan(const Layer& layer, std::span<const Run> runs, bool causal, int threads) const override {
    return planForCpu(layer, runs, causal, threads);
  }

  void write(const WriteCall& call, const Workers& workers) const override {
    const RowWriter writer(call, workers);
    workers.executor->forEach(writer.writes().count, workers.threadsFor(writer.bytes()), writer);
    if (call.input.indexK) writeIndexKeys(*call.layer, call.pages, call.runs, *call.input.indexK, workers);
  }

  void attend(const AttendCall& call, const Workers& workers) const override {
    call.layer->isSparse() ? attendSparse(call, workers) : attendDense(call, workers);
  }

  // One parallel region for all three saves a decode two forks and joins.
  void writeAndAttend(const Queries& queries, const WriteCall& write, const AttendCall& call,
                      const Workers& workers) const override {
    if (call.plan == nullptr) return Backend::writeAndAttend(queries, write, call, workers);
    const RowWriter writer(write, workers);
    attendDense(call, workers,
                {queries.checks(), writer.writes(), workers.threadsFor(queries.bytes() + writer.bytes())});
  }

  double cpuWork(const AttendCall& call) const override {
    const Layer& layer = *call.layer;
    const size_t most = layer.isSparse()     ? call.sparse.width
                        : layer.reach() != 0 ? layer.reach()
                                             : kMaxTokens;
    const double perKey = 1.0 * layer.queryHeads * (layer.kv.keyDim + layer.kv.valueDim);
    const std::optional<Indexer>& indexer = layer.indexer;
    const double perIndexKey = indexer ? 1.0 * indexer->heads * indexer->dim / indexer->blockSize : 0;
    double work = 0;
    for (const Run& run : call.runs) {
      const double keys = call.causal ? run.end() - (run.count - 1) / 2.0 : run.end();
      work += run.count * (std::min(keys, static_cast<double>(most)) * perKey + keys * perIndexKey);
    }
    return work;
  }
};

}  // namespace

const Backend& cpuBackend() {
  static const CpuBackend backend;
  return backend;
}

}  // namespace pagewise
