#include "attention/layer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "error.h"

namespace pagewise {
namespace {

constexpr int kMaxHeads = 4096;
constexpr int kMaxRotation = 128;

void checkDim(int dim, KvType type, const char* name, const std::string& label) {
  if (dim < 8 || dim > kMaxHeadDim || dim % 8 != 0) {
    fail(ErrorCode::kRange, label, name, " must be a multiple of 8 up to ", kMaxHeadDim, ", got ", dim);
  }
  if (infoOf(type).quantised && dim % kQuantBlock != 0) {
    fail(ErrorCode::kUnsupported, label, name, " is ", dim, ", but ", infoOf(type).name,
         " needs a multiple of 32; give this layer f16, bf16 or f32");
  }
}

void checkSpec(const LayerSpec& spec, const std::string& label) {
  checkShape(spec.kv, label);
  if (spec.queryHeads < 1 || spec.queryHeads > kMaxHeads || spec.queryHeads % spec.kv.kvHeads != 0) {
    fail(ErrorCode::kRange, label, "queryHeads must be a multiple of kvHeads (", spec.kv.kvHeads, ") up to ",
         kMaxHeads, ", got ", spec.queryHeads);
  }
  if (spec.window < 0) fail(ErrorCode::kRange, label, "window must be positive, got ", spec.window);
  if (!spec.sinks.empty() && std::cmp_not_equal(spec.sinks.size(), spec.queryHeads)) {
    fail(ErrorCode::kRange, label, "sinks must have one value per query head (", spec.queryHeads, "), got ",
         spec.sinks.size());
  }
  if (spec.rope) {
    const auto end = spec.rope->offset + 2 * static_cast<int64_t>(spec.rope->invFreq.size());
    if (spec.rope->offset < 0 || end > spec.kv.keyDim) {
      fail(ErrorCode::kRange, label, "rope must lie within keyDim (", spec.kv.keyDim, "), got columns ",
           spec.rope->offset, " to ", end);
    }
  }
}

// Floats keep their relative precision whatever their neighbours are, so only quantised rows are rotated.
int rotationFor(const KvShape& kv, KvType type, int dim) {
  if (!kv.hadamard || !infoOf(type).quantised) return 0;
  return std::gcd(kMaxRotation, kv.valueInKey ? std::gcd(kv.keyDim, kv.valueDim) : dim);
}

Kernel chooseKernel(const LayerSpec& spec, const cpu::Isa& isa, const std::string& label) {
  checkSpec(spec, label);
  const std::string noCuda = "this build of pagewise has no CUDA back end";
  if (spec.device == Device::kCuda) fail(ErrorCode::kUnsupported, label, "device is 'cuda', but ", noCuda);

  const KvShape& kv = spec.kv;
  const auto keyType = static_cast<int>(kv.keyType);
  Kernel kernel{
      .keys = isa.target.keys[keyType],
      .values = kv.valueInKey ? isa.target.valuesInKeys[keyType]
                              : isa.target.values[static_cast<int>(kv.valueType)],
      .target = &isa.target,
      .keyRotation = rotationFor(kv, kv.keyType, kv.keyDim),
      .valueRotation = rotationFor(kv, kv.valueType, kv.valueDim),
      .name = {},
      .fallback = spec.device == Device::kAuto ? noCuda : "",
  };
  kernel.name = concat(isa.name, " (K ", infoOf(kv.keyType).name, " ", kernel.keys.instruction, ", V ",
                       kv.valueInKey ? "in K" : infoOf(kv.valueType).name, " ", kernel.values.instruction,
                       kernel.keyRotation + kernel.valueRotation > 0 ? ", hadamard)" : ")");
  return kernel;
}

}  // namespace

void checkShape(const KvShape& kv, const std::string& label) {
  if (kv.kvHeads < 1 || kv.kvHeads > kMaxHeads) {
    fail(ErrorCode::kRange, label, "kvHeads must be from 1 to ", kMaxHeads, ", got ", kv.kvHeads);
  }
  checkDim(kv.keyDim, kv.keyType, "keyDim", label);
  checkDim(kv.valueDim, kv.valueType, "valueDim", label);
  if (kv.valueInKey && kv.valueDim > kv.keyDim) {
    fail(ErrorCode::kRange, label, "valueDim must be at most keyDim (", kv.keyDim, ") with valueInKey, got ",
         kv.valueDim);
  }
  if (kv.valueInKey && kv.valueType != kv.keyType) {
    fail(ErrorCode::kUnsupported, label, "valueType is ", infoOf(kv.valueType).name,
         ", but with valueInKey V is stored as keyType, which is ", infoOf(kv.keyType).name);
  }
}

Layer::Layer(LayerSpec spec, const cpu::Isa& isa, const std::string& label)
    : LayerSpec(std::move(spec)), kernel(chooseKernel(*this, isa, label)) {}

}  // namespace pagewise
