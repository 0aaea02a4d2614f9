#include "attention/layer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "error.h"

namespace pagewise {
namespace {

constexpr int kMaxHeads = 4096;
constexpr int kMaxRotation = 128;
constexpr int kMaxIndexerHeads = 128;
constexpr size_t kMaxSelected = size_t{1} << 24;

void checkDim(int dim, KvType type, const char* name, const std::string& label) {
  if (dim < 8 || dim > kMaxHeadDim || dim % 8 != 0) {
    fail(ErrorCode::kRange, label, name, " must be a multiple of 8 up to ", kMaxHeadDim, ", got ", dim);
  }
  if (hasBlocks(type) && dim % kQuantBlock != 0) {
    fail(ErrorCode::kUnsupported, label, name, " is ", dim, ", but ", infoOf(type).name,
         " needs a multiple of 32; give this layer i8, i16, f16, bf16 or f32");
  }
}

void checkIndexer(const Indexer& indexer, const std::string& label) {
  checkDim(indexer.dim, KvType::kF32, "dim", label);
  if (indexer.heads < 1 || indexer.heads > kMaxIndexerHeads) {
    fail(ErrorCode::kRange, label, "heads must be from 1 to ", kMaxIndexerHeads, ", got ", indexer.heads);
  }
  if (indexer.kept < 1 || indexer.blockSize < 1 || indexer.width() > kMaxSelected) {
    fail(ErrorCode::kRange, label, indexer.kind == Indexer::Kind::kDsa ? "topK" : "topBlocks",
         " must select from 1 to ", kMaxSelected, " keys, got ", indexer.width());
  }
  if (indexer.kind == Indexer::Kind::kDsa) return;
  if (std::cmp_not_equal(indexer.normGain.size(), indexer.dim)) {
    fail(ErrorCode::kRange, label, "normGain must have one value per column (", indexer.dim, "), got ",
         indexer.normGain.size());
  }
  if (std::cmp_greater(2 * indexer.invFreq.size(), indexer.dim)) {
    fail(ErrorCode::kRange, label, "invFreq must have at most dim / 2 values (", indexer.dim / 2, "), got ",
         indexer.invFreq.size());
  }
}

void checkSparse(const LayerSpec& spec, const std::string& label) {
  if (spec.sparse && spec.indexer)
    fail(ErrorCode::kUnsupported, label, "sparse cannot go with an indexer, which selects the keys itself");
  if (spec.reach() != 0 || spec.bidirectionalMedia) {
    fail(ErrorCode::kUnsupported, label,
         spec.window != 0           ? "window"
         : spec.attentionChunk != 0 ? "attentionChunk"
                                    : "bidirectionalMedia",
         " cannot go with sparse or an indexer, where the selection alone says what a token sees");
  }
  if (spec.indexer) checkIndexer(*spec.indexer, label + "indexer.");
}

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

}  // namespace

void checkSpec(const LayerSpec& spec, const std::string& label) {
  checkShape(spec.kv, label);
  if (spec.isSparse()) checkSparse(spec, label);
  if (spec.queryHeads < 1 || spec.queryHeads > kMaxHeads || spec.queryHeads % spec.kv.kvHeads != 0) {
    fail(ErrorCode::kRange, label, "queryHeads must be a multiple of kvHeads (", spec.kv.kvHeads, ") up to ",
         kMaxHeads, ", got ", spec.queryHeads);
  }
  if (spec.window < 0) fail(ErrorCode::kRange, label, "window must be positive, got ", spec.window);
  if (spec.attentionChunk < 0)
    fail(ErrorCode::kRange, label, "attentionChunk must be positive, got ", spec.attentionChunk);
  if (spec.attentionChunk != 0 && (spec.window != 0 || spec.bidirectionalMedia)) {
    fail(ErrorCode::kUnsupported, label, "attentionChunk cannot go with ",
         spec.window != 0 ? "window" : "bidirectionalMedia");
  }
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
  if (!infoOf(type).alwaysRotated && !(kv.hadamard && isQuantised(type))) return 0;
  return std::gcd(kMaxRotation, kv.valueInKey ? std::gcd(kv.keyDim, kv.valueDim) : dim);
}

std::string describeKernel(const Layer& layer) {
  const KvShape& kv = layer.kv;
  const Kernel& kernel = layer.kernel;
  return concat(kernel.runsOn, " (K ", infoOf(kv.keyType).name, " ", kernel.keys.instruction.name, ", V ",
                kv.valueInKey ? "in K" : infoOf(kv.valueType).name, " ", kernel.values.instruction.name,
                layer.isSparse() ? ", sparse" : "",
                layer.keyRotation + layer.valueRotation > 0 ? ", hadamard)" : ")");
}

}  // namespace pagewise
