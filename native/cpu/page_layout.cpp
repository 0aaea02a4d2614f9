#include "cpu/page_layout.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#include "cpu/half.h"
#include "cpu/row_bytes.h"

namespace pagewise::cpu {
namespace {

// Moves bits into a page, or out of one when `Page` is const, so that one description of the layout serves
// both directions.
template <class Page, class Value>
void transfer(Page* place, Value* values, size_t count = 1) {
  if constexpr (std::is_const_v<Page>) {
    std::memcpy(values, place, count * sizeof(Value));
  } else {
    std::memcpy(place, values, count * sizeof(Value));
  }
}

// `kPack` neighbours along the depth share a lane.
template <int kPack, class Page, class Value>
void transferPanels(const RowFormat& format, Page* panels, int slot, Value* values) {
  const size_t dim = format.dim;
  if (format.role == Role::kKey) {
    Page* lane = panels + static_cast<size_t>(slot) * kPack * sizeof(Value);
    for (size_t first = 0; first < dim; first += 8) {
#pragma GCC unroll 8
      for (size_t i = 0; i < 8; i += kPack) {
        transfer(lane + (first + i) * kPanelLanes * sizeof(Value), values + first + i, kPack);
      }
    }
    return;
  }
  const auto transferStrip = [&](size_t first, auto width) {
    const size_t index = first * kPageTokens + slot / kPack * width * kPack + slot % kPack;
    if constexpr (kPack == 1) return transfer(panels + index * sizeof(Value), values + first, width);
    for (size_t lane = 0; lane < width; ++lane) {
      transfer(panels + (index + lane * kPack) * sizeof(Value), values + first + lane);
    }
  };
  size_t first = 0;
  for (; first + kPanelLanes <= dim; first += kPanelLanes) {
    transferStrip(first, std::integral_constant<size_t, kPanelLanes>{});
  }
  if (first < dim) transferStrip(first, std::integral_constant<size_t, kPanelLanes / 2>{});
}

// The bits of `mask` in `word` go to or come from the same bits, moved left by `shift`, in the page.
template <class Page, class Word>
void transferField(Page* place, Word& word, uint32_t mask, int shift) {
  uint32_t stored = 0;
  std::memcpy(&stored, place, sizeof stored);
  if constexpr (std::is_const_v<Page>) {
    word |= std::rotr(stored, shift) & mask;
  } else {
    stored = (stored & ~std::rotl(mask, shift)) | std::rotl(word & mask, shift);
    std::memcpy(place, &stored, sizeof stored);
  }
}

// `bytes` has a 1 in each byte of `word` that holds a code.
template <Element kElement, class Page, class Word>
void transferCodes(Page* lane, int wordRow, Word& word, uint32_t bytes, int shift) {
  if constexpr (kElement == Element::kByte) {
    transferField(lane + wordRow * kLineBytes, word, bytes * 0xff, shift);
  } else {
    transferField(lane + wordRow / 2 * kLineBytes, word, bytes * 0x0f, shift + wordRow % 2 * 4);
    if constexpr (kElement == Element::kNibbleAndBit)
      transferField(lane + kTileHighBitsAt, word, bytes * 0x10, shift + wordRow - 4);
  }
}

template <Element kElement, class Page, class Block>
void transferTile(const RowFormat& format, Page* tile, int slot, Block& block) {
  constexpr bool kReading = std::is_const_v<Page>;
  if (format.role == Role::kKey) {
    uint32_t words[kTileWordRows] = {};
    if constexpr (!kReading) std::memcpy(words, block.codes, sizeof words);
    for (int row = 0; row < kTileWordRows; ++row) {
      transferCodes<kElement>(tile + slot * sizeof(uint32_t), row, words[row], 0x01010101, 0);
    }
    if constexpr (kReading) std::memcpy(block.codes, words, sizeof words);
  } else {
    for (int strip = 0; strip < 2; ++strip) {
      uint32_t words[kPanelLanes] = {};
      auto* codes = block.codes + strip * kPanelLanes;
      if constexpr (!kReading) std::copy_n(codes, kPanelLanes, words);
      for (int lane = 0; lane < kPanelLanes; ++lane) {
        transferCodes<kElement>(tile + lane * sizeof(uint32_t), strip * 4 + slot / 4, words[lane], 1,
                                slot % 4 * 8);
      }
      if constexpr (kReading) std::copy_n(words, kPanelLanes, codes);
    }
  }
  Page* scale = tile + bitsIn(kElement) * kLineBytes + slot * sizeof(uint16_t);
  transfer(scale, &block.scale);
  if (storesMinimum(format.type)) transfer(scale + kPageTokens * sizeof(uint16_t), &block.minimum);
}

template <Element kElement, class Page, class Encoded>
void transferTiles(const RowFormat& format, Page* panels, int slot, Encoded& row) {
  const size_t stride = tileBytes(format.type);
  for (int block = 0; block < format.dim / kQuantBlock; ++block) {
    transferTile<kElement>(format, panels + block * stride, slot, row.blocks[block]);
  }
}

template <int kPack, class Page, class Code>
void transferScaled(const RowFormat& format, Page* panels, int slot, auto& scale, Code* codes) {
  const bool isKey = format.role == Role::kKey;
  transferPanels<kPack>(format, panels + (isKey ? 0 : kPageScaleBytes), slot, codes);
  transfer(panels + (isKey ? kPageTokens * codeBytes(format.type, format.dim) : 0) + slot * sizeof scale,
           &scale);
}

void flipSigns(const int8_t* from, int count, int8_t* to) {
  for (int i = 0; i < count; i += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, from + i, sizeof word);
    word ^= 0x8080808080808080;
    std::memcpy(to + i, &word, sizeof word);
  }
}

template <class Page, class Encoded>
void transferBytes(const RowFormat& format, Page* panels, int slot, Encoded& row) {
  if (format.role == Role::kValue) return transferScaled<4>(format, panels, slot, row.scale, row.codes);
  int8_t biased[kMaxHeadDim];
  if constexpr (!std::is_const_v<Page>) flipSigns(row.codes, format.dim, biased);
  transferScaled<4>(format, panels, slot, row.scale, biased);
  if constexpr (std::is_const_v<Page>) flipSigns(biased, format.dim, row.codes);
}

template <class Page, class Encoded>
void transferRow(const RowFormat& format, Page* panels, int slot, Encoded& row) {
  switch (elementOf(format.type)) {
    case Element::kF32:
      return transferPanels<1>(format, panels, slot, row.floats);
    case Element::kF16:
      return transferPanels<1>(format, panels, slot, row.halves);
    case Element::kBf16:
      return transferPanels<2>(format, panels, slot, row.halves);
    case Element::kInt16:
      return transferScaled<2>(format, panels, slot, row.shorts.scale, row.shorts.codes);
    case Element::kInt8:
      return transferBytes(format, panels, slot, row.bytes);
    case Element::kByte:
      return transferTiles<Element::kByte>(format, panels, slot, row);
    case Element::kNibbleAndBit:
      return transferTiles<Element::kNibbleAndBit>(format, panels, slot, row);
    case Element::kNibble:
      return transferTiles<Element::kNibble>(format, panels, slot, row);
  }
}

void decodeBlock(KvType type, const QuantBlock& block, float* values) {
  const float scale = halfToFloat(block.scale);
  if (storesMinimum(type)) {
    const float minimum = halfToFloat(block.minimum);
    for (int i = 0; i < kQuantBlock; ++i) values[i] = scale * static_cast<float>(block.codes[i]) + minimum;
  } else {
    const int middle = middleCode(type);
    for (int i = 0; i < kQuantBlock; ++i) values[i] = scale * static_cast<float>(block.codes[i] - middle);
  }
}

template <class Code>
void decodeScaled(const ScaledRow<Code>& row, int dim, float* values) {
  const float scale = floatOf(uint32_t{row.scale} << 16);
  for (int i = 0; i < dim; ++i) values[i] = scale * static_cast<float>(row.codes[i]);
}

}  // namespace

void insertRow(const RowFormat& format, const EncodedRow& row, std::byte* panels, int slot) {
  if (format.tokenMajor)
    return packRow(format.type, format.dim, row, panels + slot * rowBytes(format.type, format.dim));
  transferRow(format, panels, slot, row);
}

void extractRow(const RowFormat& format, const std::byte* panels, int slot, EncodedRow& row) {
  if (format.tokenMajor)
    return unpackRow(format.type, format.dim, panels + slot * rowBytes(format.type, format.dim), row);
  transferRow(format, panels, slot, row);
}

void decodeRow(const RowFormat& format, const EncodedRow& row, float* values) {
  const int dim = format.dim;
  switch (elementOf(format.type)) {
    case Element::kF32:
      std::copy_n(row.floats, dim, values);
      return;
    case Element::kF16:
      for (int i = 0; i < dim; ++i) values[i] = halfToFloat(row.halves[i]);
      return;
    case Element::kBf16:
      for (int i = 0; i < dim; ++i) values[i] = std::bit_cast<float>(uint32_t{row.halves[i]} << 16);
      return;
    case Element::kInt16:
      return decodeScaled(row.shorts, dim, values);
    case Element::kInt8:
      return decodeScaled(row.bytes, dim, values);
    case Element::kByte:
    case Element::kNibbleAndBit:
    case Element::kNibble:
      for (int i = 0; i < dim; i += kQuantBlock)
        decodeBlock(format.type, row.blocks[i / kQuantBlock], values + i);
  }
}

}  // namespace pagewise::cpu
