// Rounds a block's softmax weights to 16 bits, for integer_values.h. Each is first multiplied by its key's
// scale in one tile of V. A hidden key has weight zero, so it affects neither the step nor a sum.
#pragma once

#include "cpu/kernel/quant_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

constexpr int kWeightWords = kBlockKeys / 2;

// For one tile, which adds step * Σ weight code * value code + offset to each of a row's outputs.
struct WeightCodes {
  float words[kTileRows][kWeightWords];
  float steps[kTileRows + kMaxLanes];
  float offsets[kTileRows + kMaxLanes];
};

template <KvType kType>
PAGEWISE_NOINLINE void packWeights(const Block& block, size_t tileAt, WeightCodes& packed) {
  using Tile = QuantTile<kType>;
  constexpr bool kMinima = storesMinimum(kType);
  constexpr bool kSignedScales = infoOf(kType).scaling == Scaling::kBlockSignedMax;
  constexpr int kVectors = kBlockKeys / kLanes;
  alignas(kLineBytes) float scales[kBlockKeys];
  alignas(kLineBytes) float minima[kBlockKeys];
  PAGEWISE_UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    const int page = vector / kPanelVectors;
    const bool held = page >= block.firstPage && page < block.endPage;
    const int inPage = vector % kPanelVectors;
    store(scales + vector * kLanes, held ? Tile::scales(block.pages[page] + tileAt, inPage) : splat(0));
    if (kMinima)
      store(minima + vector * kLanes, held ? Tile::minima(block.pages[page] + tileAt, inPage) : splat(0));
  }
  for (int key = block.writtenKeys; key < kBlockKeys; ++key) scales[key] = minima[key] = 0;

  // The rows' steps come first, so that no rounding waits for a reduction.
  const int rows = block.rows;
  const float* const scores = block.scores;
  float toCodes[kTileRows + kMaxLanes];
  reduceRows<max>(
      rows,
      [&](int row) {
        // The floor keeps the reciprocal finite.
        Floats largest = splat(0x1p-100F);
        PAGEWISE_UNROLL
        for (int key = 0; key < kBlockKeys; key += kLanes) {
          const Floats scale = kSignedScales ? magnitude(loadFloats(scales + key)) : loadFloats(scales + key);
          largest = max(largest, mul(loadFloats(scores + row * kBlockKeys + key), scale));
        }
        return largest;
      },
      [&](int row, Floats largest) {
        store(packed.steps + row, mul(largest, splat(1.0F / INT16_MAX)));
        store(toCodes + row, div(splat(INT16_MAX), largest));
      });
  reduceRows<add>(
      rows,
      [&](int row) {
        const float* weights = scores + row * kBlockKeys;
        const Floats toCode = splat(toCodes[row]);
        const auto scaled = [&](int key) {
          return codesOf(mul(loadFloats(weights + key), loadFloats(scales + key)), toCode);
        };
        Floats offsets = splat(0);
        Words codeSums = splatWord(0);
        PAGEWISE_UNROLL
        for (int key = 0; key < kBlockKeys; key += 2 * kLanes) {
          const Words codes = pairLowHalves(scaled(key), scaled(key + kLanes));
          store(packed.words[row] + key / 2, codes);
          if constexpr (kMinima) {
            offsets = mulAdd(loadFloats(weights + key), loadFloats(minima + key), offsets);
            offsets = mulAdd(loadFloats(weights + key + kLanes), loadFloats(minima + key + kLanes), offsets);
          } else {
            // Centring with the rounded weights cancels their error against the codes' middle.
            codeSums = dotPairs(codeSums, codes, splatWord(0x00010001));
          }
        }
        return kMinima ? offsets : toFloats(codeSums);
      },
      [&](int row, Floats sums) {
        const Floats middle = mul(loadFloats(packed.steps + row), splat(-Tile::kMiddle));
        store(packed.offsets + row, kMinima ? sums : mul(sums, middle));
      });
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
