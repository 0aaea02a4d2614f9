// The warpgroup of the wgmma kernel that fills the rings. It runs ahead of the others, into the next tile
// too. Each of its warps has a quarter of every block's rows, and waits for no other.
#pragma once

#include "cuda/kernel/expand.h"
#include "cuda/kernel/rings.h"

namespace pagewise::cuda {

template <int kShapeIndex>
class WgmmaLoader {
 public:
  PAGEWISE_DEVICE WgmmaLoader(const Attention& work, int warp)
      : work_(work), rings_(work.layout), warp_(warp) {}

  PAGEWISE_DEVICE void run() {
    for (int index = blockIndex(); index != Tile::kLast; index = work_.tiles[index].next)
      loadTile(work_.tiles[index]);
  }

 private:
  static constexpr int kKeyDim = shapeAt(kShapeIndex).keyDim;
  static constexpr int kValueDim = shapeAt(kShapeIndex).valueDim;
  static constexpr int kKeys = WgmmaLayout::blockKeys(shapeAt(kShapeIndex));
  static constexpr int kOwnRows = kKeys / kGroupWarps;
  static constexpr int kStages = WgmmaLayout::stages(shapeAt(kShapeIndex));
  static constexpr int kRowThreads = 8;  // which read 128 consecutive bytes
  static_assert(WgmmaLayout::of(shapeAt(kShapeIndex), shapeAt(kShapeIndex).mostRows(), true).slots >= 2,
                "a block's V and the next one's K are read at once");
  using Rows = KvRows<kShapeIndex>;

  // This warp's rows of one block's K or V.
  template <int kDim>
  struct Share {
    const Rows& rows;
    int half;
    int firstKey;
  };

  // A step is one block's K or V. q8_0 is requested some steps early, and expanded in its turn.
  PAGEWISE_DEVICE void loadTile(const Tile& tile) {
    const Rows rows(work_, tile);
    const int valueBit = work_.valueInKey ? 0 : 1;
    const int firstBlock = tile.seen.first / kKeys;
    const int steps = greater(1, (tile.seen.end + kKeys - 1) / kKeys - firstBlock) << valueBit;
    const auto atStep = [&](int step, auto visit) {
      const int half = step & valueBit;
      const int firstKey = (firstBlock + (step >> valueBit)) * kKeys + warp_ * kOwnRows;
      kKeyDim == kValueDim || half == 0 ? visit(Share<kKeyDim>{rows, half, firstKey})
                                        : visit(Share<kValueDim>{rows, half, firstKey});
    };

    const bool stages = work_.quantised[0] || work_.quantised[1];
    for (int step = stages ? 1 - kStages : 0; step < steps; ++step) {
      if (stages) {
        if (const int later = step + kStages - 1; later < steps) {
          atStep(later, [&](auto share) {
            if (work_.quantised[share.half]) requestCodes(share, stageOf(later));
          });
        }
        commitCopies();
        if (step < 0) continue;
        waitForBatches<kStages - 1>();
        syncWarp();
      }
      atStep(step, [&](auto share) { fill(share, stageOf(step)); });
      // Their slot is the last to come free, so the first keys go before them.
      if (step == 0) loadQueries(tile);
    }
  }

  PAGEWISE_DEVICE std::byte* stageOf(unsigned step) const {
    constexpr int kBytes = WgmmaLayout::stageBytes(shapeAt(kShapeIndex));
    return sharedMemory() + work_.layout.stagesAt + step % kStages * kBytes + warp_ * (kBytes / kGroupWarps);
  }

  template <int kDim>
  PAGEWISE_DEVICE void fill(Share<kDim> share, const std::byte* codes) {
    const bool isWhole = share.rows.has(share.firstKey) && share.rows.has(share.firstKey + kOwnRows - 1);
    const bool inBoxes = work_.copiesBoxes && isWhole;
    // Looked up before the wait, which hides the time that it takes.
    constexpr int kBoxRows = kOwnRows < kPageTokens ? kOwnRows : kPageTokens;
    uint32_t pages[kOwnRows / kBoxRows] = {};
    PAGEWISE_DEVICE_UNROLL
    for (int box = 0; box < kOwnRows / kBoxRows; ++box) {
      if (inBoxes) pages[box] = share.rows.pageOf(share.firstKey + box * kBoxRows);
    }

    const int slot = rings_.blocks.nextEmpty();
    std::byte* full = rings_.blocks.full(slot);
    std::byte* to = sharedMemory() + work_.layout.slotsAt +
                    slot * WgmmaLayout::slotBytes(shapeAt(kShapeIndex)) + warp_ * kOwnRows * 2 * kDim;
    if (inBoxes) {
      if (!isElected()) return;
      arriveExpecting(full, kOwnRows * 2 * kDim);
      PAGEWISE_DEVICE_UNROLL
      for (int box = 0; box < kOwnRows / kBoxRows; ++box) {
        copyBoxLater(to + box * kBoxRows * 2 * kDim, &work_.maps[share.half],
                     share.rows.offset(share.half) / kPanelBytes, share.firstKey % kPageTokens / kAtomRows,
                     static_cast<int>(pages[box]), full);
      }
      return;
    }
    if (work_.quantised[share.half]) {
      expand(share, codes, to);
    } else {
      gather<kDim>(to, kOwnRows, [&](int row) {
        return Source{share.rows.atOrAny(share.half, share.firstKey + row),
                      share.rows.has(share.firstKey + row)};
      });
    }
    showWritesToEngines();
    rings_.blocks.publish(slot);
  }

  struct Source {
    const std::byte* row;
    bool wanted;  // otherwise the row becomes zeros
  };

  // Copies 16-bit rows from anywhere.
  template <int kDim, class SourceOf>
  PAGEWISE_DEVICE static void gather(std::byte* to, int rows, SourceOf sourceOf) {
    const int eight = laneIndex() % kRowThreads;
    PAGEWISE_DEVICE_ROLLED
    for (int row = laneIndex() / kRowThreads; row < rows; row += kWarpThreads / kRowThreads) {
      const Source source = sourceOf(row);
      std::byte* piece = to + offsetInMatrix<kDim>(row, eight);
      PAGEWISE_DEVICE_UNROLL
      for (int panel = 0; panel < kDim / kPanelColumns; ++panel)
        copyLater<16>(piece + panel * kAtomBytes, source.row + 16 * eight + panel * kPanelBytes,
                      source.wanted);
    }
    waitForCopies();
  }

  // Rows that are not wanted are left as they are, or copied with the others of their atom.
  template <int kDim>
  PAGEWISE_DEVICE void requestCodes(Share<kDim> share, std::byte* to) const {
    constexpr int kRowBytes = kDim / kPanelColumns * kCodedPanelBytes;
    if (work_.sparse) {
      // Blocks of 34 bytes leave a row aligned to 4.
      PAGEWISE_DEVICE_ROLLED
      for (int row = laneIndex() / kRowThreads; row < kOwnRows; row += kWarpThreads / kRowThreads) {
        if (!share.rows.has(share.firstKey + row)) continue;
        copyRun<4, kRowThreads, kRowBytes>(to + row * kRowBytes,
                                           share.rows.at(share.half, share.firstKey + row));
      }
      return;
    }
    // Each run of 8 rows is aligned to 16, and is copied by a share of the lanes.
    constexpr int kThreads = kWarpThreads * kAtomRows / kOwnRows;
    const int row = laneIndex() / kThreads * kAtomRows;
    const int key = share.firstKey + row;
    if (share.rows.hasAny(key, key + kAtomRows))
      copyRun<16, kThreads, kAtomRows * kRowBytes>(to + row * kRowBytes, share.rows.at(share.half, key));
  }

  // By `kThreads` neighbouring lanes.
  template <int kPiece, int kThreads, int kBytes>
  PAGEWISE_DEVICE static void copyRun(std::byte* to, const std::byte* from) {
    const int own = laneIndex() % kThreads * kPiece;
    PAGEWISE_DEVICE_UNROLL
    for (int at = 0; at < kBytes; at += kPiece * kThreads) {
      if (at + kPiece * kThreads <= kBytes || at + own < kBytes)
        copyLater<kPiece>(to + own + at, from + own + at, true);
    }
  }

  // A lane takes one panel of one row. Eight neighbours write one atom, and so every bank once.
  template <int kDim>
  PAGEWISE_DEVICE static void expand(Share<kDim> share, const std::byte* codes, std::byte* to) {
    constexpr unsigned kPanels = kDim / kPanelColumns;
    PAGEWISE_DEVICE_ROLLED
    for (unsigned i = laneIndex(); i < kOwnRows * kPanels; i += kWarpThreads) {
      const unsigned atom = i / kAtomRows;
      const auto row = static_cast<int>(atom / kPanels * kAtomRows + i % kAtomRows);
      expandPanel(codes + (row * kPanels + atom % kPanels) * kCodedPanelBytes,
                  share.rows.has(share.firstKey + row), [&](int eight, FourWords halves) {
                    *reinterpret_cast<FourWords*>(to + offsetInMatrix<kPanelColumns>(i, eight)) = halves;
                  });
    }
  }

  PAGEWISE_DEVICE void loadQueries(const Tile& tile) {
    const int count = work_.layout.rows / kGroupWarps;
    const Row own = rowOf(work_, tile, warp_ * count + laneIndex());
    const int slot = rings_.headers.nextEmpty();
    Row* rows = Rings::header(slot).rows + warp_ * count;
    if (laneIndex() < count) rows[laneIndex()] = own;
    if (threadIndex() == 0) Rings::header(slot).tile = tile;
    rings_.headers.publish(slot);

    rings_.queries.nextEmpty();
    std::byte* to = sharedMemory() + WgmmaLayout::kQueriesAt + warp_ * count * 2 * kKeyDim;
    gather<kKeyDim>(to, count, [&](int row) {
      return Source{reinterpret_cast<const std::byte*>(work_.q + size_t{kKeyDim} * rows[row].query),
                    rows[row].result != Row::kAbsent};
    });
    showWritesToEngines();
    rings_.queries.publish(0);
  }

  const Attention& work_;
  Rings rings_;
  int warp_;
};

}  // namespace pagewise::cuda
