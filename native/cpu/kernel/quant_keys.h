// Q·K for quantised keys, in integers. A block of 32 columns adds
//   (query scale * key scale) * Σ query code * key code  +  key minimum * Σ query
// to a score. The integer sum is exact in any order, and the blocks are added in column order. Types without
// a minimum instead start the integer sum at -middle * Σ query code, which centres their codes for free.
#pragma once

#include "cpu/kernel/float_keys.h"
#include "cpu/kernel/integer_dots.h"
#include "cpu/kernel/quant_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

template <class Dot>
constexpr int kCodeWords = kTileWordRows * Dot::kStepsPerLine;

// Whether the instruction takes the type's codes as signed bytes, which needs no other centring.
template <class Dot, KvType kType>
constexpr bool kSignedBytes = Dot::kSignedCodes && elementOf(kType) == Element::kByte;

// 32 columns of a query. They lie [tile][row], so that a register tile finds its rows at constant offsets.
template <class Dot>
struct QueryCodes {
  float words[kCodeWords<Dot>];
  float scale;  // times the layer's
  float sum;    // of the scaled values; or, for a type without a minimum, the bits that start the integer sum
};

template <class Dot, KvType kType>
void packQuantQuery(const Block& block, int row, const float* query) {
  auto* packed = reinterpret_cast<QueryCodes<Dot>*>(block.queries) + row;
  for (const float* end = query + block.keyDim; query < end; query += kQuantBlock, packed += block.rows) {
    Floats magnitudes = splat(0);
    for (int i = 0; i < kQuantBlock; i += kLanes)
      magnitudes = max(magnitudes, magnitude(loadFloats(query + i)));
    const float largest = maxOf(magnitudes);
    // Below this the reciprocal would overflow, and the block adds nothing that f32 could show.
    const Floats toCode = splat(largest > 0x1p-100F ? Dot::kLargestCode / largest : 0);
    Dot::pack(query, toCode, packed->words);
    Floats codes = splat(0);
    for (int i = 0; i < kQuantBlock; i += kLanes) {
      codes = add(codes, sub(asFloats(codesOf(loadFloats(query + i), toCode)), splat(kRounder)));
    }
    packed->scale = largest * (1 / Dot::kLargestCode) * block.scale;
    if constexpr (storesMinimum(kType)) {
      packed->sum = packed->scale * sumOf(codes);
    } else {
      const int32_t start =
          kSignedBytes<Dot, kType> ? 0 : static_cast<int32_t>(sumOf(codes)) * -QuantTile<kType>::kMiddle;
      std::memcpy(&packed->sum, &start, sizeof start);
    }
  }
}

// One tile of a page's K. A line is a word row.
template <class IntegerDot, KvType kType>
struct CodePanel {
  using Dot = IntegerDot;
  using Tile = QuantTile<kType>;
  static constexpr int kStepsPerLine = Dot::kStepsPerLine;
  static constexpr bool kMinima = storesMinimum(kType);

  const std::byte* data;
  const std::byte* ahead;

  CodePanel tile(int index) const { return {data + index * Tile::kBytes, ahead + index * Tile::kBytes}; }
  PAGEWISE_INLINE void prefetchLine(int line) const { Tile::prefetchRow(ahead, line / 4, line % 4); }
  PAGEWISE_INLINE Words load(int line, int step, int vector) const {
    Words codes = Tile::codes(data, line / 4, line % 4, vector);
    if constexpr (kSignedBytes<Dot, kType>) codes = Dot::centre(codes);
    return Dot::operand(codes, step);
  }
  Floats scales(int vector) const { return Tile::scales(data, vector); }
  Floats minima(int vector) const { return Tile::minima(data, vector); }
};

// The same after conversion, for any type: operands, then a line of scales and a line of minima in f32.
template <class IntegerDot, bool kHasMinima>
struct StagedCodePanel {
  using Dot = IntegerDot;
  static constexpr bool kMinima = kHasMinima;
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
  using Dot = typename Panel::Dot;
  constexpr int kVectors = kPanels * kPanelVectors;
  const int rows = block.rows;
  const auto* queries = reinterpret_cast<const QueryCodes<Dot>*>(block.queries) + firstRow;
  float* scores = block.scores + firstRow * kBlockKeys + firstPage * kPageTokens;
  const int tileCount = block.keyDim / kQuantBlock;

  Words sums[kRows][kVectors];
  forEachVector(sums, [&](Words&, int row, int key) { store(scores + row * kBlockKeys + key, splat(0)); });
  for (int index = 0; index < tileCount; ++index, queries += rows) {
    Panel tiles[kPanels];
    PAGEWISE_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) tiles[panel] = panels[panel].tile(index);
    forEachVector(sums, [&](Words& sum, int row, int) {
      sum = Panel::kMinima ? splatWord(0) : Dot::broadcast(&queries[row].sum);
    });
    PAGEWISE_UNROLL_LINES
    for (int line = 0; line < kTileWordRows; ++line) {
      multiplyLine(sums, tiles, line, queries->words + line * Panel::kStepsPerLine,
                   sizeof *queries / sizeof(float));
    }
    forgetMemory();
    PAGEWISE_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const Panel& tile = tiles[vector / kPanelVectors];
      const Floats scales = tile.scales(vector % kPanelVectors);
      const Floats minima = Panel::kMinima ? tile.minima(vector % kPanelVectors) : splat(0);
      PAGEWISE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        float* score = scores + row * kBlockKeys + vector * kLanes;
        Floats sum = loadFloats(score);
        if constexpr (Panel::kMinima) sum = mulAdd(minima, splat(queries[row].sum), sum);
        store(score, mulAdd(toFloats(sums[row][vector]), mul(scales, splat(queries[row].scale)), sum));
      }
    }
  }
}

template <class Dot, KvType kType>
void scoreQuantKeys(const Block& block) {
  // Integer sums have little latency to hide. Wider tiles only help to stream, where the registers allow
  // them.
  constexpr int kWidest = 2;
  constexpr int kWidestDirect = kVectorIsLine ? kMaxPanels : kWidest;
  using Panel = CodePanel<Dot, kType>;
  using Staged = StagedCodePanel<Dot, Panel::kMinima>;
  const auto open = [&](int page, int /*slot*/) { return Panel{block.pages[page], block.ahead[page]}; };
  const auto tile = [&]<class Read>(auto rows, auto width, const Read* panels, int firstRow, int page) {
    scoreCodeTile<Read, decltype(rows)::value, decltype(width)::value>(block, panels, firstRow, page);
  };
  if (block.rows <= kQuantDirectRows)
    return scorePages<Panel, kQuantTileRows, kWidestDirect>(block, open, tile);

  const int tileCount = block.keyDim / kQuantBlock;
  const auto stage = [&](int page, int slot) {
    std::byte* const first = block.stage + slot * Staged::kBytes * tileCount;
    for (int index = 0; index < tileCount; ++index) {
      const Panel source = open(page, slot).tile(index);
      std::byte* staged = first + index * Staged::kBytes;
      stageLines(source, kTileWordRows, staged);
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        store(staged + Staged::kScalesAt + vector * kVectorBytes, source.scales(vector));
        if (Panel::kMinima)
          store(staged + Staged::kScalesAt + kLineBytes + vector * kVectorBytes, source.minima(vector));
      }
    }
    return Staged{first};
  };
  scorePages<Staged, kGroupRows, kWidest>(block, stage, tile);
}

// A target that has the key kernels of the quantised types, and nothing else.
template <class Dot, int kIndex = 0>
constexpr Target quantKeyTarget() {
  if constexpr (kIndex == kKvTypeCount) {
    return {};
  } else {
    constexpr auto kType = static_cast<KvType>(kIndex);
    Target target = quantKeyTarget<Dot, kIndex + 1>();
    if constexpr (hasBlocks(kType)) {
      target.keys[kIndex] = {instructionOf<Dot>(), packQuantQuery<Dot, kType>, scoreQuantKeys<Dot, kType>};
    }
    return target;
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
