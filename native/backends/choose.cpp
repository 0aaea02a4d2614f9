#include "backends/choose.h"

#include <utility>

#include "backends/self_test.h"
#include "cpu/backend/backend.h"
#include "cuda/backend/backend.h"
#include "error.h"

namespace pagewise {
namespace {

// Why a layer that does not ask for the CPU has to run there, or empty.
std::string whyOnCpu(const LayerSpec& spec, const cpu::Isa& isa, const Layer* source) {
  if (source != nullptr && source->backend == &cpuBackend())
    return source->fallback.empty() ? "the layer whose KV it shares is on the CPU" : source->fallback;
  const std::string refusal = cudaBackend().refusal(spec);
  return refusal.empty() ? selfTestFailure(cudaBackend(), spec, isa) : refusal;
}

}  // namespace

Layer chooseLayer(LayerSpec spec, const cpu::Isa& isa, const std::string& label, KvSharing sharing) {
  checkSpec(spec, label);
  std::string fallback = spec.device == Device::kCpu ? "" : whyOnCpu(spec, isa, sharing.source);
  if (spec.device == Device::kCuda && !fallback.empty())
    fail(ErrorCode::kUnsupported, label, "device is 'cuda', but ", fallback);
  const Backend& backend = spec.device != Device::kCpu && fallback.empty() ? cudaBackend() : cpuBackend();
  if (sharing.source != nullptr && sharing.source->backend != &backend) {
    fail(ErrorCode::kUnsupported, label, "device must be the GPU, which has the KV that the layer shares, ",
         fallback.empty() ? "got 'cpu'" : "but " + fallback);
  }
  const bool readDensely = sharing.hasDenseReader || !spec.isSparse();
  return layerOn(backend, std::move(spec), isa, readDensely, std::move(fallback));
}

const Backend& stateBackend() { return cpuBackend(); }

}  // namespace pagewise
