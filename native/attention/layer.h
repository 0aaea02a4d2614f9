// An attention layer: what the caller asked for, and the kernel that was chosen for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cpu/isa.h"
#include "cpu/page_layout.h"
#include "segments.h"

namespace pagewise {

struct Rope {
  std::vector<double> invFreq;  // radians per position, one for each pair of columns
  bool interleaved = false;
  int offset = 0;
};

// What is stored for a token. Layers that share KV have the same.
struct KvShape {
  int kvHeads = 0;
  int keyDim = 0;
  int valueDim = 0;
  bool valueInKey = false;
  KvType keyType = KvType::kF16;
  KvType valueType = KvType::kF16;
  bool hadamard = false;
  bool tokenMajor = false;  // for the GPU, and for when only sparse layers read it

  cpu::RowFormat keyFormat() const { return {cpu::Role::kKey, keyType, keyDim, tokenMajor, valueInKey}; }
  cpu::RowFormat valueFormat() const { return {cpu::Role::kValue, valueType, valueDim, tokenMajor}; }

  // A page holds each head's K, then its V.
  size_t keyBytes() const { return kPageTokens * rowBytes(keyType, keyDim); }
  size_t headBytes() const {
    return keyBytes() + (valueInKey ? 0 : kPageTokens * rowBytes(valueType, valueDim));
  }
  size_t pageBytes() const { return kvHeads * headBytes(); }
};

// Scores candidates for a token, and keeps the best. DSA's candidates are tokens, and QSA's blocks of them.
struct Indexer {
  enum class Kind : uint8_t { kDsa, kQsa };

  Kind kind = Kind::kDsa;
  int heads = 0;
  int dim = 0;
  int kept = 0;
  int blockSize = 1;
  std::vector<float> normGain = {};
  double normEpsilon = 0;
  std::vector<double> invFreq = {};

  // The most keys that a token selects.
  size_t width() const { return size_t{1} * kept * blockSize + blockSize - 1; }
};

enum class Device : uint8_t { kCpu, kCuda, kAuto };

struct LayerSpec {
  KvShape kv;
  int queryHeads = 0;
  double scale = 1;
  int window = 0;          // 0 for none
  int attentionChunk = 0;  // a token sees only its own chunk of this many positions; 0 for none
  double softcap = 0;
  std::vector<float> sinks;
  bool bidirectionalMedia = false;
  std::optional<Rope> rope;
  Device device = Device::kCpu;
  bool sparse = false;  // the caller selects the keys
  std::optional<Indexer> indexer = {};

  bool isSparse() const { return sparse || indexer; }
  // The most keys that a token sees, or 0 for no limit.
  int reach() const { return std::max(window, attentionChunk); }
  int firstVisible(int position) const {
    if (attentionChunk != 0) return position - position % attentionChunk;
    return window == 0 ? 0 : std::max(0, position - window + 1);
  }
};

// On the GPU too, the CPU's target checks and encodes what is stored.
struct Kernel {
  Device device;  // never kAuto
  cpu::KeyKernel keys;
  cpu::ValueKernel values;
  const cpu::Target* target;
  int keyRotation;  // the size of the Hadamard matrix, or 0 for none
  int valueRotation;
  std::string name;
  std::string fallback;  // why `auto` chose the CPU
};

struct Layer : LayerSpec {
  // The one place where a kernel is chosen, so that refusals, explanations and dispatch agree. Errors start
  // with `label`. `source` is the layer whose KV this one shares.
  Layer(LayerSpec spec, const cpu::Isa& isa, const std::string& label, const Layer* source = nullptr);

  bool onGpu() const { return kernel.device == Device::kCuda; }
  // Whether q and the decoded K and V must be within f16's range.
  bool multipliesHalves() const { return onGpu() && kv.keyType != KvType::kBf16; }
  // The GPU merges through memory, so it takes longer segments.
  Segments segments() const { return {reach(), onGpu() ? 512 : 256}; }

  int groupSize() const { return queryHeads / kv.kvHeads; }

  // After the heads, a page has the indexer key of each token, and for QSA then that of each block that ends
  // in it. These give their offsets by a token's slot, which for a block is its last token's.
  KvType indexType() const { return isQuantised(kv.keyType) ? KvType::kF16 : kv.keyType; }
  size_t indexRowBytes() const { return indexer ? rowBytes(indexType(), indexer->dim) : 0; }
  size_t indexKeyAt(int slot) const { return kv.pageBytes() + slot * indexRowBytes(); }
  size_t candidateAt(int slot) const {
    return indexKeyAt(
        indexer && indexer->kind == Indexer::Kind::kQsa ? kPageTokens + slot / indexer->blockSize : slot);
  }
  size_t pageBytes() const { return candidateAt(kPageTokens - 1) + indexRowBytes(); }

  Kernel kernel;
};

// Throws unless the shape is one that pages can hold.
void checkShape(const KvShape& kv, const std::string& label);

}  // namespace pagewise
