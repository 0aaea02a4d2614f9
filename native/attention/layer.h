// An attention layer as plain data: what the caller asked for, and how a back end will compute it.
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

class Backend;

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

  // A page holds each head's K, then its V.
  size_t keyBytes() const { return kPageTokens * rowBytes(keyType, keyDim); }
  size_t headBytes() const {
    return keyBytes() + (valueInKey ? 0 : kPageTokens * rowBytes(valueType, valueDim));
  }
  size_t pageBytes() const { return kvHeads * headBytes(); }
};

// Selects the keys of a sparse layer: it scores candidates for each token, and keeps the best. In DeepSeek's
// DSA a candidate is a token, and in Qwen's QSA a block of tokens.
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
  // The most keys that a token sees through its window or chunk, or 0 for no limit.
  int reach() const { return std::max(window, attentionChunk); }
  int firstVisible(int position) const {
    if (attentionChunk != 0) return position - position % attentionChunk;
    return window == 0 ? 0 : std::max(0, position - window + 1);
  }
};

// What a back end has chosen for a layer.
struct Kernel {
  std::string_view runsOn;  // the instruction set or the device
  // Whether each token's row lies in consecutive bytes of a page, rather than in panels: see page_layout.h.
  bool tokenMajor;
  int smallestSegment;
  bool multipliesHalves;  // in which case q and the decoded K and V must be within f16's range
  // Only the CPU's back end fills in more than the instructions' names.
  cpu::KeyKernel keys;
  cpu::ValueKernel values;
};

// Made by `layerOn` in backend.h, and never changed.
struct Layer : LayerSpec {
  const Backend* backend;
  Kernel kernel;
  // Checks tensors and encodes rows for every back end, so that all of them store the same bits.
  const cpu::Target* target;
  int keyRotation;  // the size of the Hadamard matrix, or 0 for none
  int valueRotation;
  std::string fallback;  // why `auto` chose the CPU

  cpu::RowFormat keyFormat() const {
    return {cpu::Role::kKey, kv.keyType, kv.keyDim, kernel.tokenMajor, kv.valueInKey};
  }
  cpu::RowFormat valueFormat() const {
    return {cpu::Role::kValue, kv.valueType, kv.valueDim, kernel.tokenMajor};
  }
  Segments segments() const { return {reach(), kernel.smallestSegment}; }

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
};

// Throws unless pages can hold the layer and its options go together. Errors start with `label`.
void checkSpec(const LayerSpec& spec, const std::string& label);

// The size of the Hadamard matrix that rotates rows of this type and size before they are stored, or 0.
int rotationFor(const KvShape& kv, KvType type, int dim);

// As `explain()` shows it.
std::string describeKernel(const Layer& layer);

}  // namespace pagewise
