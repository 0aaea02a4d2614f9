// Q·K for quantised keys, in integers. A block of 32 columns adds
//   (query scale * key scale) * Σ query code * key code  +  key minimum * Σ query
// to a score. The integer sum is exact in any order, and the blocks are added in column order.
#pragma once

#include "cpu/kernel/float_keys.h"
#include "cpu/kernel/quant_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// 16-bit queries. Without a four-way dot product they cost no more than 8-bit ones: VPMADDUBSW would need a
// VPMADDWD after it and a way round its saturation.
struct PairDot {
  using Sum = Words;
  using Operand = Words;
  using Query = int16_t;
  static constexpr const char* kInstruction = kPairInstruction;
  static constexpr int kStepsPerLine = 2;
  static constexpr bool kSignedCodes = false;

  static Words broadcast(const float* word) { return asWords(splat(*word)); }
  static Words add(Words sum, Words a, Words b) { return dotPairs(sum, a, b); }
  static Words operand(Words codes, int step) {
    return step == 0 ? bitAnd(codes, splatWord(0x00ff00ff)) : oddBytes(codes);
  }
  // The column that a query's n-th code is for: the even bytes of a word come first.
  static constexpr int columnAt(int n) { return (n & ~3) | (n & 1) << 1 | (n & 2) >> 1; }
};

// 8-bit queries, on an instruction that multiplies four bytes a lane.
template <class Bytes>
struct QuadDot : Bytes {
  using Sum = Words;
  using Operand = Words;
  using Query = int8_t;
  static constexpr int kStepsPerLine = 1;

  static Words broadcast(const float* word) { return asWords(splat(*word)); }
  static Words operand(Words codes, int /*step*/) { return codes; }
  static constexpr int columnAt(int n) { return n; }
};

// A packed query block is its codes, its scale and the sum of its values.
template <class Dot>
constexpr int kCodeWords = kTileWordRows * Dot::kStepsPerLine;

template <class Dot>
void packQuantQuery(const float* query, int dim, float* packed) {
  using Query = typename Dot::Query;
  constexpr float kLargestCode = (1 << (8 * sizeof(Query) - 1)) - 1;
  constexpr float kRounder = 0x1.8p23F;
  for (const float* end = query + dim; query < end; query += kQuantBlock, packed += kCodeWords<Dot> + 2) {
    Floats magnitudes = splat(0);
    for (int i = 0; i < kQuantBlock; i += kLanes) {
      magnitudes = max(magnitudes, asFloats(bitAnd(asWords(loadFloats(query + i)), splatWord(0x7fffffff))));
    }
    const float largest = maxOf(magnitudes);
    // Below this the reciprocal would overflow, and the block adds nothing that f32 could show.
    const float toCode = largest > 0x1p-100F ? kLargestCode / largest : 0;
    float rounded[kQuantBlock];
    Floats total = splat(0);
    for (int i = 0; i < kQuantBlock; i += kLanes) {
      const Floats shifted = mulAdd(loadFloats(query + i), splat(toCode), splat(kRounder));
      store(rounded + i, shifted);
      total = add(total, sub(shifted, splat(kRounder)));
    }
    Query codes[kQuantBlock];
    for (int n = 0; n < kQuantBlock; ++n) codes[n] = static_cast<Query>(bitsOf(rounded[Dot::columnAt(n)]));
    std::memcpy(packed, codes, sizeof codes);
    packed[kCodeWords<Dot>] = largest / kLargestCode;
    packed[kCodeWords<Dot> + 1] = largest / kLargestCode * sumOf(total);
  }
}

// One tile of a page's K. A line is a word row.
template <class IntegerDot, KvType kType>
struct CodePanel {
  using Dot = IntegerDot;
  using Tile = QuantTile<kType>;
  static constexpr int kStepsPerLine = Dot::kStepsPerLine;
  static constexpr bool kCentred = Dot::kSignedCodes && Tile::kBits == 8;

  const std::byte* data;
  const std::byte* ahead;

  CodePanel tile(int index) const { return {data + index * Tile::kBytes, ahead + index * Tile::kBytes}; }
  PAGEWISE_INLINE void prefetchLine(int line) const { Tile::prefetchRow(ahead, line / 4, line % 4); }
  PAGEWISE_INLINE Words load(int line, int step, int vector) const {
    Words codes = Tile::codes(data, line / 4, line % 4, vector);
    if constexpr (kCentred) codes = Dot::centre(codes);
    return Dot::operand(codes, step);
  }
  Floats scales(int vector) const { return Tile::scales(data, vector); }
  Floats minima(int vector) const { return kCentred ? splat(0) : Tile::minima(data, vector); }
};

// The same after conversion, for any type: operands, then a line of scales and a line of minima in f32.
template <class IntegerDot>
struct StagedCodePanel {
  using Dot = IntegerDot;
  static constexpr int kStepsPerLine = Dot::kStepsPerLine;
  static constexpr size_t kScalesAt = kCodeWords<Dot> * kLineBytes;
  static constexpr size_t kBytes = kScalesAt + 2 * kLineBytes;

  const std::byte* data;

  StagedCodePanel tile(int index) const { return {data + index * kBytes}; }
  void prefetchLine(int /*line*/) const {}
  Words load(int line, int step, int vector) const {
    return loadWords(data + (line * kStepsPerLine + step) * kLineBytes + vector * kVectorBytes);
  }
  Floats scales(int vector) const { return loadFloats(data + kScalesAt + vector * kVectorBytes); }
  Floats minima(int vector) const {
    return loadFloats(data + kScalesAt + kLineBytes + vector * kVectorBytes);
  }
};

// The integer sums take the registers, so the scores add up in memory.
template <class Panel, int kRows, int kPanels>
PAGEWISE_NOINLINE void scoreCodeTile(const Block& block, const Panel* panels, int firstRow, int firstPage) {
  constexpr int kWords = kCodeWords<typename Panel::Dot>;
  constexpr int kVectors = kPanels * kPanelVectors;
  const size_t stride = block.queryStride;
  const float* queries = block.queries + firstRow * stride;
  float* scores = block.scores + firstRow * kBlockKeys + firstPage * kPageTokens;
  const int tileCount = block.keyDim / kQuantBlock;
  const float scale = block.scale;

  Words sums[kRows][kVectors];
  forEachVector(sums, [&](Words&, int row, int key) { store(scores + row * kBlockKeys + key, splat(0)); });
  for (int index = 0; index < tileCount; ++index, queries += kWords + 2) {
    Panel tiles[kPanels];
    PAGEWISE_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) tiles[panel] = panels[panel].tile(index);
    forEachVector(sums, [](Words& sum, int, int) { sum = splatWord(0); });
    PAGEWISE_UNROLL
    for (int line = 0; line < kTileWordRows; ++line) {
      multiplyLine(sums, tiles, line, queries + line * Panel::kStepsPerLine, stride);
    }
    PAGEWISE_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const Panel& tile = tiles[vector / kPanelVectors];
      const Floats scales = mul(tile.scales(vector % kPanelVectors), splat(scale));
      const Floats minima = mul(tile.minima(vector % kPanelVectors), splat(scale));
      PAGEWISE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const float* query = queries + row * stride + kWords;
        float* score = scores + row * kBlockKeys + vector * kLanes;
        const Floats offset = mulAdd(minima, splat(query[1]), loadFloats(score));
        store(score, mulAdd(toFloats(sums[row][vector]), mul(scales, splat(query[0])), offset));
      }
    }
  }
}

template <class Dot, KvType kType>
void scoreQuantKeys(const Block& block) {
  using Panel = CodePanel<Dot, kType>;
  using Staged = StagedCodePanel<Dot>;
  const auto open = [&](int page, int /*slot*/) { return Panel{block.pages[page], block.ahead[page]}; };
  const auto tile = [&]<class Read>(auto rows, auto width, const Read* panels, int firstRow, int page) {
    scoreCodeTile<Read, decltype(rows)::value, decltype(width)::value>(block, panels, firstRow, page);
  };
  if (block.rows <= kQuantDirectRows) return scorePages<Panel, kQuantDirectRows>(block, open, tile);

  const int tileCount = block.keyDim / kQuantBlock;
  const auto stage = [&](int page, int slot) {
    std::byte* const first = block.stage + slot * Staged::kBytes * tileCount;
    for (int index = 0; index < tileCount; ++index) {
      const Panel source = open(page, slot).tile(index);
      std::byte* staged = first + index * Staged::kBytes;
      stageLines(source, kTileWordRows, staged);
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        store(staged + Staged::kScalesAt + vector * kVectorBytes, source.scales(vector));
        store(staged + Staged::kScalesAt + kLineBytes + vector * kVectorBytes, source.minima(vector));
      }
    }
    return Staged{first};
  };
  scorePages<Staged, rowsFor(1)>(block, stage, tile);
}

// A target that has the key kernels of the quantised types, and nothing else.
template <class Dot, int kIndex = 0>
constexpr Target quantKeyTarget() {
  if constexpr (kIndex == kKvTypeCount) {
    return {};
  } else {
    constexpr auto kType = static_cast<KvType>(kIndex);
    Target target = quantKeyTarget<Dot, kIndex + 1>();
    if constexpr (infoOf(kType).quantised) {
      target.keys[kIndex] = {Dot::kInstruction, packQuantQuery<Dot>, scoreQuantKeys<Dot, kType>};
    }
    return target;
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
