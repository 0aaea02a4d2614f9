// The head sizes that have kernels, and how each kernel uses registers and shared memory for them. nvcc
// compiles this as C++17.
#pragma once

#include "cpu/kv_type.h"

namespace pagewise::cuda {

constexpr int kWarpThreads = 32;
constexpr int kWarpRows = 16;  // of mma.m16n8k16, and of a warp's share of a wgmma
constexpr int kMostWarps = 8;  // that multiply

// A panel is 64 columns: 128 bytes of a row in 16 bits, or two blocks of q8_0.
constexpr int kPanelColumns = 64;
constexpr int kPanelBytes = 2 * kPanelColumns;
constexpr int kCodedPanelBytes = 2 * (2 + kQuantBlock);

struct Shape {
  int keyDim;
  int valueDim;

  // Outputs take a register for every two columns, so two warps share the widest, and both compute the
  // scores.
  constexpr int warpsPerRow() const { return valueDim > 256 ? 2 : 1; }
  constexpr int warpColumns() const { return valueDim / warpsPerRow(); }
  constexpr int mostRows() const { return kMostWarps / warpsPerRow() * kWarpRows; }
  constexpr bool queriesInRegisters() const { return keyDim <= 192; }
};

constexpr int kShapeCount = 7;

constexpr Shape shapeAt(int index) {
  constexpr Shape kShapes[kShapeCount] = {{64, 64},   {128, 128}, {192, 128}, {256, 256},
                                          {320, 256}, {512, 512}, {576, 512}};
  return kShapes[index];
}

// The mma kernel's shared memory: two blocks of K, two of V unless it is in K, and queries.
struct MmaLayout {
  static constexpr int kLeastWarps = 4;  // those without rows still help to load

  Shape shape;

  // Keys in a block of the softmax. Two blocks of K and V must fit in the 99 KiB that every GPU allows.
  constexpr int blockKeys() const { return shape.keyDim <= 128 ? 64 : shape.keyDim <= 256 ? 32 : 16; }
  // The padding puts the 8 rows of a matrix in different banks.
  constexpr int rowPitch() const { return 2 * shape.keyDim + 16; }
  constexpr int queriesAt(bool valueInKey) const { return (valueInKey ? 2 : 4) * blockKeys() * rowPitch(); }
  constexpr int bytes(bool valueInKey, int rowWarps) const {
    return queriesAt(valueInKey) + (shape.queriesInRegisters() ? 0 : rowWarps * kWarpRows * 2 * shape.keyDim);
  }
};

// A warpgroup is four warps that issue a wgmma together.
constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kWarpThreads;
constexpr int kGroupRows = kGroupWarps * kWarpRows;

// The wgmma kernel's shared memory: barriers, tiles' headers, queries, q8_0 that waits to be expanded, and as
// many slots for a block's K or V as then fit.
struct WgmmaLayout {
  static constexpr int kBytes = 227 << 10;
  static constexpr int kMostSlots = 8;
  static constexpr int kHeadersAt = 256;
  static constexpr int kHeaderSlots = 2;
  static constexpr int kQueriesAt = 5 << 10;

  static constexpr int blockKeys(Shape shape) {
    return shape.keyDim <= 128 ? 128 : shape.keyDim <= 256 ? 64 : 32;
  }
  static constexpr int slotBytes(Shape shape) { return blockKeys(shape) * 2 * shape.keyDim; }
  static constexpr int stages(Shape shape) { return shape.keyDim <= 192 ? 4 : 3; }
  static constexpr int stageBytes(Shape shape) { return slotBytes(shape) / kPanelBytes * kCodedPanelBytes; }

  // For tiles of up to `tileRows`.
  static constexpr WgmmaLayout of(Shape shape, int tileRows, bool quantised) {
    const int rowGroups = (tileRows - 1) / kGroupRows + 1;
    const int stagesAt = kQueriesAt + rowGroups * kGroupRows * 2 * shape.keyDim;
    const int stagesEnd = stagesAt + (quantised ? stages(shape) * stageBytes(shape) : 0);
    const int slotsAt = (stagesEnd + 1023) / 1024 * 1024;
    const int slots = (kBytes - slotsAt) / slotBytes(shape);
    return {rowGroups * kGroupRows, rowGroups * shape.warpsPerRow(), stagesAt, slotsAt,
            slots < kMostSlots ? slots : kMostSlots};
  }

  int rows;
  int groups;  // that multiply
  int stagesAt;
  int slotsAt;
  int slots;
};

}  // namespace pagewise::cuda
