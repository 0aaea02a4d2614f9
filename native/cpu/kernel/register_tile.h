// The register tile that both products use, and the loops that cover a block with such tiles.
//
// Headers in this folder are compiled once per instruction set, after its header from ../simd, into the
// namespace that PAGEWISE_TARGET names. They use no templates from the standard library, which would be
// shared between instruction sets.
#pragma once

#include "cpu/half.h"
#include "cpu/kernels.h"
#include "cpu/page_layout.h"

// Unrolled, the portable set's lane-by-lane code takes GCC many minutes to compile.
#ifndef PAGEWISE_PLAIN_LOOPS
#define PAGEWISE_UNROLL _Pragma("GCC unroll 16")
// With four lanes, one line of a panel is already a hundred instructions.
#define PAGEWISE_UNROLL_LINES _Pragma("GCC unroll (kLanes > 4 ? 16 : 1)")
#else
#define PAGEWISE_UNROLL
#define PAGEWISE_UNROLL_LINES
#endif

#define PAGEWISE_INLINE inline __attribute__((always_inline))
#define PAGEWISE_NOINLINE __attribute__((noinline))

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr int kPanelVectors = kPanelLanes / kLanes;
constexpr bool kVectorIsLine = kPanelVectors == 1;  // with AVX-512, which also has registers to spare
constexpr size_t kVectorBytes = kLanes * sizeof(float);
constexpr int kMaxPanels = 4;
constexpr float kRounder = 0x1.8p23F;  // a sum of this size has no fraction bits

// Keeps the compiler from carrying loaded or stored values past this point, in registers that it lacks.
PAGEWISE_INLINE void forgetMemory() { asm volatile("" ::: "memory"); }

template <class Number>
constexpr Number lesser(Number a, Number b) {
  return a < b ? a : b;
}

PAGEWISE_INLINE Floats magnitude(Floats value) {
  return asFloats(bitAnd(asWords(value), splatWord(0x7fffffff)));
}

// Rounds the products to integers, which are the low 16 bits of the result.
PAGEWISE_INLINE Words codesOf(Floats values, Floats toCode) {
  return asWords(mulAdd(values, toCode, splat(kRounder)));
}

// The most rows in a register tile that is `panels` wide. Few rows take more panels, so that a decode also
// has enough independent sums to hide the latency.
constexpr int rowsFor(int panels) { return lesser(8, kAccumulators / (panels * kPanelVectors)); }

// Rows that do not fit one tile go in groups of up to this many, which leaves room for the widest tiles.
constexpr int kGroupRows = lesser(6, rowsFor(1));

struct FloatDot {
  using Sum = Floats;
  using Operand = Floats;
  static constexpr const char* kInstruction = kFloatInstruction;
  static constexpr int kDepth = 1;  // values in one 32-bit word of an operand

  static Floats broadcast(const float* word) { return splat(*word); }
  static Floats add(Floats sum, Floats a, Floats b) { return mulAdd(a, b, sum); }
  static void pack(const float* values, int count, float* words) {
    std::memcpy(words, values, count * sizeof(float));
  }
};

// sums[row][vector] += a[row * stride] * b(vector). Whichever side is smaller stays in registers.
template <class Dot, int kRows, int kVectors, class LoadB>
PAGEWISE_INLINE void multiplyStep(typename Dot::Sum (&sums)[kRows][kVectors], const float* a, size_t stride,
                                  LoadB loadB) {
  if constexpr (kRows < kVectors) {
    typename Dot::Operand held[kRows];
    PAGEWISE_UNROLL
    for (int row = 0; row < kRows; ++row) held[row] = Dot::broadcast(a + row * stride);
    PAGEWISE_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const auto b = loadB(vector);
      PAGEWISE_UNROLL
      for (int row = 0; row < kRows; ++row) sums[row][vector] = Dot::add(sums[row][vector], held[row], b);
    }
  } else {
    typename Dot::Operand held[kVectors];
    PAGEWISE_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) held[vector] = loadB(vector);
    PAGEWISE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto word = Dot::broadcast(a + row * stride);
      PAGEWISE_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = Dot::add(sums[row][vector], word, held[vector]);
      }
    }
  }
}

// Multiplies by one line of each of the tile's panels. `a` points at the words for that line.
template <class Panel, int kRows, int kVectors>
PAGEWISE_INLINE void multiplyLine(typename Panel::Dot::Sum (&sums)[kRows][kVectors], const Panel* panels,
                                  int line, const float* a, size_t stride) {
  PAGEWISE_UNROLL
  for (int panel = 0; panel < kVectors / kPanelVectors; ++panel) panels[panel].prefetchLine(line);
  PAGEWISE_UNROLL
  for (int step = 0; step < Panel::kStepsPerLine; ++step) {
    multiplyStep<typename Panel::Dot>(sums, a + step, stride, [&](int vector) {
      return panels[vector / kPanelVectors].load(line, step, vector % kPanelVectors);
    });
  }
}

// Calls visit(vector, row, column) for every vector of a register tile.
template <class Sum, int kRows, int kVectors, class Visit>
PAGEWISE_INLINE void forEachVector(Sum (&sums)[kRows][kVectors], Visit visit) {
  PAGEWISE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    PAGEWISE_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) visit(sums[row][vector], row, vector * kLanes);
  }
}

// Reduces the vector ofRow(row) across its lanes, for four rows at a time, and calls use(first row, results).
template <Floats (*kCombine)(Floats, Floats), class OfRow, class Use>
PAGEWISE_INLINE void reduceRows(int rows, OfRow ofRow, Use use) {
  for (int first = 0; first < rows; first += 4) {
    Floats values[4];
    PAGEWISE_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = i == 0 || first + i < rows ? ofRow(first + i) : values[0];
    use(first, reduceFour<kCombine>(values));
  }
}

// Converts a multiple of kAtOnce lines of a panel to operands, so that many rows can share one conversion.
template <int kAtOnce = 4, class Panel>
PAGEWISE_INLINE void stageLines(const Panel& panel, int lines, std::byte* to) {
  for (int first = 0; first < lines; first += kAtOnce) {
    PAGEWISE_UNROLL_LINES
    for (int i = 0; i < kAtOnce; ++i) {
      panel.prefetchLine(first + i);
      // Loading before any store lets the steps share their loads, which the stores might alias.
      typename Panel::Dot::Operand operands[Panel::kStepsPerLine][kPanelVectors];
      forEachVector(operands, [&](auto& operand, int step, int lane) {
        operand = panel.load(first + i, step, lane / kLanes);
      });
      forEachVector(operands, [&](auto operand, int step, int lane) {
        store(to + step * kLineBytes + lane * sizeof(float), operand);
      });
      to += Panel::kStepsPerLine * kLineBytes;
    }
  }
}

template <int kValue>
struct Count {
  static constexpr int value = kValue;
};

// Calls visit(Count<count>), for a count from 1 to kMost.
template <int kMost, class Visit>
PAGEWISE_INLINE void withCount(int count, Visit visit) {
  if constexpr (kMost > 1) {
    if (count < kMost) return withCount<kMost - 1>(count, visit);
  }
  visit(Count<kMost>{});
}

// Covers a block's rows and panels with register tiles of at most kMaxRows rows.
template <int kMaxRows>
class Tiling {
 public:
  explicit Tiling(const Block& block)
      : block_(block),
        groups_(block.rows <= kRows ? 1 : (block.rows - 1) / lesser(kRows, kGroupRows) + 1),
        shortRows_(block.rows / groups_),
        longGroups_(block.rows % groups_) {}

  // Calls visit(Count<panels>, first) over [first, end), in the widest chunks that the rows leave room for.
  template <int kPanels = kMaxPanels, class Visit>
  PAGEWISE_INLINE void overPanels(int first, int end, Visit visit) const {
    if constexpr (rowsIn(kPanels) > 0) {
      if (shortRows_ + (longGroups_ > 0 ? 1 : 0) <= rowsIn(kPanels)) {
        for (; first + kPanels <= end; first += kPanels) visit(Count<kPanels>{}, first);
      }
    }
    if constexpr (kPanels > 1) overPanels<kPanels / 2>(first, end, visit);
  }

  // Calls visit(Count<rows>, firstRow, firstPage, endPage) for even groups of rows, with the pages they see.
  template <int kPanels, class Visit>
  PAGEWISE_INLINE void overRows(Visit visit) const {
    for (int group = 0, row = 0; group < groups_; ++group) {
      const int rows = shortRows_ + (group < longGroups_ ? 1 : 0);
      const int firstPage = block_.visible[row].begin / kPageTokens;
      const int endPage = (block_.visible[row + rows - 1].end + kPageTokens - 1) / kPageTokens;
      if (firstPage < endPage) {
        withCount<rowsIn(kPanels)>(rows, [&](auto count) { visit(count, row, firstPage, endPage); });
      }
      row += rows;
    }
  }

  int groups() const { return groups_; }

 private:
  static constexpr int kRows = lesser(kMaxRows, rowsFor(1));

  // Panels that allow fewer rows than would fit need the other registers to unpack their codes.
  static constexpr int rowsIn(int panels) {
    return kRows < kGroupRows ? kRows / panels : lesser(kRows, rowsFor(panels));
  }

  const Block& block_;
  int groups_;
  int shortRows_;
  int longGroups_;
};

// A panel of operands, ready to multiply, which many rows read from the caches.
template <class Product = FloatDot>
struct StagedPanel {
  using Dot = Product;
  static constexpr int kStepsPerLine = 1;

  const std::byte* data;

  void prefetchLine(int /*line*/) const {}
  auto load(int line, int /*step*/, int vector) const {
    const std::byte* from = data + line * kLineBytes + vector * kVectorBytes;
    if constexpr (requires { Dot::kIsInteger; }) {
      return loadWords(from);
    } else {
      return loadFloats(from);
    }
  }
};

// With one step to a line, a page holds the operands as they are.
template <class Panel>
PAGEWISE_INLINE StagedPanel<typename Panel::Dot> stagePanel(const Panel& panel, int lines, std::byte* to) {
  if constexpr (Panel::kStepsPerLine == 1) return {panel.data};
  stageLines(panel, lines, to);
  return {to};
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
