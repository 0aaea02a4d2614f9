#include "cuda/backend/backend.h"

#include "cuda/backend/launch.h"
#include "cuda/backend/memory.h"
#include "cuda/backend/transfers.h"
#include "error.h"

namespace pagewise {
namespace {

std::string unsupported(const LayerSpec& spec) {
  const KvShape& kv = spec.kv;
  for (const KvType type : {kv.keyType, kv.valueType}) {
    if (type != KvType::kF16 && type != KvType::kBf16 && type != KvType::kQ8_0)
      return concat("the CUDA kernels take f16, bf16 and q8_0, not ", infoOf(type).name);
  }
  if ((kv.keyType == KvType::kBf16) != (kv.valueType == KvType::kBf16))
    return "the CUDA kernels take bf16 only for both K and V";
  if (gpuShapeOf(kv) < 0) {
    std::string sizes;
    for (int i = 0; i < cuda::kShapeCount; ++i)
      sizes += concat(i == 0 ? "" : ", ", cuda::shapeAt(i).keyDim, "/", cuda::shapeAt(i).valueDim);
    return concat("the CUDA kernels take the head sizes ", sizes, ", not ", kv.keyDim, "/", kv.valueDim);
  }
  if (spec.indexer) return "the CUDA kernels have no indexer";
  if (kv.hadamard && (kv.keyType == KvType::kQ8_0 || kv.valueType == KvType::kQ8_0))
    return "the CUDA kernels have no Hadamard rotation";
  return "";
}

class CudaBackend final : public Backend {
 public:
  const char* name() const override { return "cuda"; }

  std::string refusal(const LayerSpec& spec) const override {
    const auto& [driver, absence] = cuda::findDriver();
    if (driver == nullptr) return absence;
    if (std::string reason = unsupported(spec); !reason.empty()) return reason;
    if (gpuTileRows(spec.kv) > 0) return "";
    return concat("the ", driver->properties().name, " has too little shared memory for this CUDA kernel");
  }

  Kernel kernelFor(const LayerSpec& spec, const cpu::Isa& /*isa*/, bool /*readDensely*/) const override {
    const bool multipliesHalves = spec.kv.keyType != KvType::kBf16;
    Kernel kernel{
        .runsOn = name(),
        .tokenMajor = true,
        // Twice the CPU's, since partial results are merged through memory.
        .smallestSegment = 512,
        .multipliesHalves = multipliesHalves,
        .keys = {},
        .values = {},
    };
    kernel.keys.instruction.name = kernel.values.instruction.name = multipliesHalves ? "mma.f16" : "mma.bf16";
    return kernel;
  }

  size_t pageStride(size_t bytes) const override { return bytes; }

  std::shared_ptr<PageMemory> reserve(size_t bytes) const override {
    return std::make_shared<cuda::Memory>(bytes);
  }

  std::shared_ptr<std::byte> allocate(size_t bytes) const override {
    const std::shared_ptr<PageMemory> memory = reserve(bytes);
    memory->hold(0, bytes);
    return {memory, memory->data()};
  }

  void copy(std::byte* to, const std::byte* from, size_t bytes) const override {
    cuda::Queue queue;
    queue.copy(to, from, bytes);
    queue.finish();
  }

  std::byte* toHost(std::span<std::byte> data, std::vector<std::byte>& buffer) const override {
    buffer.resize(data.size());
    cuda::Queue().download(buffer, data.data());
    return buffer.data();
  }

  void fromHost(std::byte* to, std::span<const std::byte> from) const override {
    cuda::Queue queue;
    queue.upload(to, from);
    queue.finish();
  }

  Plan plan(const Layer& layer, std::span<const Run> runs, bool causal, int /*threads*/) const override {
    return planForGpu(layer, runs, causal);
  }

  void write(const WriteCall& call, const Workers& workers) const override { uploadKv(call, workers); }

  void attend(const AttendCall& call, const Workers& workers) const override {
    if (!call.layer->isSparse()) return attendOnGpu(call, workers);
    forEachSlice(call, [&](std::span<Selection> tokens) {
      selectGiven(call, tokens, workers);
      attendSelectedOnGpu(call, tokens, workers);
    });
  }

  // With no work, the pool never interrupts the call for a shorter one, which it must not while the thread
  // holds a cuda::Queue.
  double cpuWork(const AttendCall& /*call*/) const override { return 0; }
};

}  // namespace

const Backend& cudaBackend() {
  static const CudaBackend backend;
  return backend;
}

bool hasGpu() { return cuda::findDriver().driver != nullptr; }

}  // namespace pagewise
