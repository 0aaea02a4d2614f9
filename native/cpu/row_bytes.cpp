#include "cpu/row_bytes.h"

#include <bit>
#include <cstring>

namespace pagewise::cpu {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int kHalfBlock = kQuantBlock / 2;

void packBlock(KvType type, const QuantBlock& block, uint8_t* bytes) {
  std::memcpy(bytes, &block.scale, 2);
  if (storesMinimum(type)) std::memcpy(bytes + 2, &block.minimum, 2);
  uint8_t codes[kQuantBlock];
  if (elementOf(type) == Element::kByte) {
    for (int i = 0; i < kQuantBlock; ++i) codes[i] = block.codes[i] ^ 0x80;
    std::memcpy(bytes + blockCodesAt(type), codes, kQuantBlock);
    return;
  }
  for (int i = 0; i < kHalfBlock; ++i) codes[i] = (block.codes[i] & 0x0f) | block.codes[i + kHalfBlock] << 4;
  std::memcpy(bytes + blockCodesAt(type), codes, kHalfBlock);
  if (elementOf(type) != Element::kNibbleAndBit) return;
  uint32_t highBits = 0;
  for (int i = 0; i < kQuantBlock; ++i) highBits |= static_cast<uint32_t>(block.codes[i] >> 4) << i;
  std::memcpy(bytes + blockHighBitsAt(type), &highBits, 4);
}

void unpackBlock(KvType type, const uint8_t* bytes, QuantBlock& block) {
  std::memcpy(&block.scale, bytes, 2);
  block.minimum = 0;
  if (storesMinimum(type)) std::memcpy(&block.minimum, bytes + 2, 2);
  uint8_t codes[kQuantBlock];
  if (elementOf(type) == Element::kByte) {
    std::memcpy(codes, bytes + blockCodesAt(type), kQuantBlock);
    for (int i = 0; i < kQuantBlock; ++i) block.codes[i] = codes[i] ^ 0x80;
    return;
  }
  std::memcpy(codes, bytes + blockCodesAt(type), kHalfBlock);
  for (int i = 0; i < kHalfBlock; ++i) {
    block.codes[i] = codes[i] & 0x0f;
    block.codes[i + kHalfBlock] = codes[i] >> 4;
  }
  if (elementOf(type) != Element::kNibbleAndBit) return;
  uint32_t highBits = 0;
  std::memcpy(&highBits, bytes + blockHighBitsAt(type), 4);
  for (int i = 0; i < kQuantBlock; ++i) block.codes[i] |= (highBits >> i & 1) << 4;
}

}  // namespace

void packRow(KvType type, int dim, const EncodedRow& row, std::byte* bytes) {
  if (!hasBlocks(type)) {
    std::memcpy(bytes, &row, rowBytes(type, dim));
    return;
  }
  for (int block = 0; block < dim / kQuantBlock; ++block, bytes += rowBytes(type, kQuantBlock)) {
    packBlock(type, row.blocks[block], reinterpret_cast<uint8_t*>(bytes));
  }
}

void unpackRow(KvType type, int dim, const std::byte* bytes, EncodedRow& row) {
  if (!hasBlocks(type)) {
    std::memcpy(&row, bytes, rowBytes(type, dim));
    return;
  }
  for (int block = 0; block < dim / kQuantBlock; ++block, bytes += rowBytes(type, kQuantBlock)) {
    unpackBlock(type, reinterpret_cast<const uint8_t*>(bytes), row.blocks[block]);
  }
}

}  // namespace pagewise::cpu
