#include "attention/kv_rows.h"

#include <algorithm>
#include <cmath>

#include "attention/backend.h"
#include "attention/row_codec.h"
#include "cpu/row_bytes.h"

namespace pagewise {
namespace {

// Calls visit(format, offset in a page, offset in a packed token) for each row that a token stores.
template <class Visit>
void forEachRow(const Layer& layer, Visit visit) {
  const KvShape& kv = layer.kv;
  size_t packedAt = 0;
  const auto next = [&](const cpu::RowFormat& format, size_t at) {
    visit(format, at, packedAt);
    packedAt += rowBytes(format.type, format.dim);
  };
  for (int head = 0; head < kv.kvHeads; ++head) {
    next(layer.keyFormat(), head * kv.headBytes());
    if (!kv.valueInKey) next(layer.valueFormat(), head * kv.headBytes() + kv.keyBytes());
  }
  if (layer.indexer)
    next({cpu::Role::kKey, layer.indexType(), layer.indexer->dim, true}, layer.indexKeyAt(0));
}

}  // namespace

std::vector<PagePiece> piecesOf(std::span<const Run> runs) {
  std::vector<PagePiece> pieces;
  size_t tokens = 0;
  for (const Run& run : runs) {
    for (int position = run.start; position < run.end();) {
      const int slot = position % kPageTokens;
      const int count = std::min(kPageTokens - slot, run.end() - position);
      pieces.push_back({run.pages[position / kPageTokens], slot, count, tokens});
      position += count;
      tokens += count;
    }
  }
  return pieces;
}

size_t packedBytes(const Layer& layer) { return layer.kv.pageBytes() / kPageTokens + layer.indexRowBytes(); }

void packToken(const Layer& layer, const std::byte* page, int slot, std::byte* packed) {
  forEachRow(layer, [&](const cpu::RowFormat& format, size_t at, size_t packedAt) {
    EncodedRow row;
    cpu::extractRow(format, page + at, slot, row);
    cpu::packRow(format.type, format.dim, row, packed + packedAt);
  });
}

void unpackToken(const Layer& layer, const std::byte* packed, std::byte* page, int slot) {
  forEachRow(layer, [&](const cpu::RowFormat& format, size_t at, size_t packedAt) {
    EncodedRow row;
    cpu::unpackRow(format.type, format.dim, packed + packedAt, row);
    cpu::insertRow(format, row, page + at, slot);
  });
}

void readRows(const Layer& layer, LayerPages pages, const Run& run, float* k, float* v) {
  const KvShape& kv = layer.kv;
  const RowCodec keys(layer, cpu::Role::kKey);
  const RowCodec values(layer, cpu::Role::kValue);
  std::vector<std::byte> buffer;
  for (const PagePiece& piece : piecesOf({&run, 1})) {
    const std::byte* page = layer.backend->toHost({pages.at(piece.page), kv.pageBytes()}, buffer);
    for (int slot = piece.slot; slot < piece.slot + piece.count; ++slot) {
      for (int head = 0; head < kv.kvHeads; ++head, k += kv.keyDim, v += kv.valueDim) {
        keys.read(page, head, slot, k);
        kv.valueInKey ? void(std::copy_n(k, kv.valueDim, v)) : values.read(page, head, slot, v);
      }
    }
  }
}

RopeShift::RopeShift(const Layer& layer, int distance) {
  if (distance == 0 || !layer.rope) return;
  for (const double frequency : layer.rope->invFreq) {
    cosines_.push_back(static_cast<float>(std::cos(frequency * distance)));
    sines_.push_back(static_cast<float>(std::sin(frequency * distance)));
  }
}

void RopeShift::apply(const Rope& rope, float* key) const {
  const size_t pairs = cosines_.size();
  const auto rotate = [&](size_t pair, float& x, float& y) {
    const float rotated = x * cosines_[pair] - y * sines_[pair];
    y = x * sines_[pair] + y * cosines_[pair];
    x = rotated;
  };
  float* columns = key + rope.offset;
  if (rope.interleaved) {
    for (size_t i = 0; i < pairs; ++i) rotate(i, columns[2 * i], columns[2 * i + 1]);
  } else {
    for (size_t i = 0; i < pairs; ++i) rotate(i, columns[i], columns[i + pairs]);
  }
}

void moveRow(const Layer& layer, const RopeShift& shift, const std::byte* from, int fromSlot, std::byte* to,
             int toSlot) {
  const KvShape& kv = layer.kv;
  const RowCodec keys(layer, cpu::Role::kKey);
  const RowCodec values(layer, cpu::Role::kValue);
  const float largest = keys.largest();
  for (int head = 0; head < kv.kvHeads; ++head) {
    if (!kv.valueInKey) values.copy(from, fromSlot, to, toSlot, head);
    if (shift.isIdentity() || !layer.rope) {
      keys.copy(from, fromSlot, to, toSlot, head);
      continue;
    }
    float key[kMaxHeadDim];
    keys.read(from, head, fromSlot, key);
    shift.apply(*layer.rope, key);
    // A rotation can take a column past its type's range by up to √2.
    if (!layer.target->allWithin(key, kv.keyDim, largest)) {
      for (int i = 0; i < kv.keyDim; ++i) key[i] = std::clamp(key[i], -largest, largest);
    }
    keys.write(key, to, head, toSlot);
  }
}

}  // namespace pagewise
