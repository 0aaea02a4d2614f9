#include "attention/kv_rows.h"

#include <algorithm>
#include <cmath>

#include "attention/gpu_transfers.h"
#include "attention/index_keys.h"
#include "cpu/row_bytes.h"
#include "cuda/queue.h"
#include "error.h"

namespace pagewise {
namespace {

// One of a head's two halves, K or V, with all that it takes to store a row of it.
class RowCodec {
 public:
  // A token-major page can be cut short to `slots`.
  RowCodec(const Layer& layer, cpu::Role role, int slots = kPageTokens)
      : format_(role == cpu::Role::kKey ? layer.kv.keyFormat() : layer.kv.valueFormat()),
        target_(*layer.kernel.target),
        becomesHalves_(layer.multipliesHalves() && isQuantised(format_.type)),
        rotation_(role == cpu::Role::kKey ? layer.kernel.keyRotation : layer.kernel.valueRotation),
        offset_(role == cpu::Role::kKey ? 0 : layer.kv.keyBytes() / kPageTokens * slots),
        headBytes_(layer.kv.headBytes() / kPageTokens * slots) {}

  // A rotation can gather a whole row's magnitude in one column.
  float largest() const {
    // Rounding a block's scale can raise its largest value a little.
    if (becomesHalves_) return kHalfMax * (1 - 0x1p-9F);
    return infoOf(format_.type).largest / std::sqrt(std::max(1.0F, 2.0F * static_cast<float>(rotation_)));
  }

  void write(const float* values, std::byte* page, int head, int slot) const {
    float rotated[kMaxHeadDim];
    if (rotation_ != 0) {
      std::copy_n(values, format_.dim, rotated);
      target_.rotate(rotated, format_.dim, rotation_);
      values = rotated;
    }
    EncodedRow row;
    target_.encoders[static_cast<int>(format_.type)](values, format_, row);
    cpu::insertRow(format_, row, page + placeOf(head), slot);
  }

  void read(const std::byte* page, int head, int slot, float* values) const {
    EncodedRow row;
    cpu::extractRow(format_, page + placeOf(head), slot, row);
    cpu::decodeRow(format_, row, values);
    if (rotation_ != 0) target_.rotate(values, format_.dim, rotation_);
  }

  void copy(const std::byte* from, int fromSlot, std::byte* to, int toSlot, int head) const {
    EncodedRow row;
    cpu::extractRow(format_, from + placeOf(head), fromSlot, row);
    cpu::insertRow(format_, row, to + placeOf(head), toSlot);
  }

  // Writes tokens [index, index + count) of a batch's tensor into one page.
  void writeTokens(const Tensor& tensor, size_t index, int count, std::byte* page, int slot) const {
    check(tensor, index, count);
    float widened[kMaxHeadDim];
    for (int head = 0; head < tensor.heads; ++head) {
      for (int i = 0; i < count; ++i)
        write(loadHead(target_, tensor, index + i, head, widened), page, head, slot + i);
    }
  }

  // Writes some heads of one token into a page of one slot that starts with the first of them.
  void writeHeads(const Tensor& tensor, size_t token, Span heads, std::byte* page) const {
    check(tensor, token, 1);
    float widened[kMaxHeadDim];
    for (int head = heads.begin; head < heads.end; ++head)
      write(loadHead(target_, tensor, token, head, widened), page, head - heads.begin, 0);
  }

 private:
  void check(const Tensor& tensor, size_t first, size_t tokens) const {
    checkValues(target_, format_.role == cpu::Role::kKey ? "k" : "v", tensor, first, tokens, largest(),
                becomesHalves_ ? "q8_0 on the GPU" : infoOf(format_.type).name);
  }

  size_t placeOf(int head) const { return head * headBytes_ + offset_; }

  cpu::RowFormat format_;
  const cpu::Target& target_;
  bool becomesHalves_;
  int rotation_;
  size_t offset_;
  size_t headBytes_;
};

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
    next(kv.keyFormat(), head * kv.headBytes());
    if (!kv.valueInKey) next(kv.valueFormat(), head * kv.headBytes() + kv.keyBytes());
  }
  if (layer.indexer)
    next({cpu::Role::kKey, layer.indexType(), layer.indexer->dim, true}, layer.indexKeyAt(0));
}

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

// The CPU encodes for the GPU too, so both store the same bits, and only those cross the bus.
void writeOnGpu(const Layer& layer, LayerPages pages, std::span<const PagePiece> pieces, const Tensor& k,
                const Tensor& v, const Workers& workers) {
  const KvShape& kv = layer.kv;
  const size_t tokens = pieces.back().index + pieces.back().count;
  const auto keyBytes = static_cast<int>(kv.keyBytes() / kPageTokens);
  const auto pairBytes = static_cast<int>(kv.headBytes() / kPageTokens);
  const RowCodec keys(layer, cpu::Role::kKey, 1);
  const RowCodec values(layer, cpu::Role::kValue, 1);
  const auto encode = [&](size_t token, Span heads, std::byte* pairs) {
    keys.writeHeads(k, token, heads, pairs);
    if (!kv.valueInKey) values.writeHeads(v, token, heads, pairs);
  };

  cuda::Queue queue;
  auto* rows = queue.scratch<std::byte>(tokens * kv.kvHeads * pairBytes);
  queue.upload(rows, tokens * kv.kvHeads, pairBytes, byToken(workers, kv.kvHeads, pairBytes, encode));
  std::vector<cuda::RowCopy> copies;
  const auto add = [&](std::byte* to, const std::byte* from, int bytes) {
    copies.push_back({to, from, kv.headBytes(), static_cast<size_t>(pairBytes), bytes, kv.kvHeads});
  };
  const int valueBytes = pairBytes - keyBytes;
  for (const PagePiece& piece : pieces) {
    std::byte* page = pages.at(piece.page);
    for (int slot = piece.slot; slot < piece.slot + piece.count; ++slot, rows += kv.kvHeads * pairBytes) {
      add(page + slot * keyBytes, rows, keyBytes);
      if (!kv.valueInKey) add(page + kv.keyBytes() + slot * valueBytes, rows + keyBytes, valueBytes);
    }
  }
  queue.copyRows(copies);
  queue.finish();
}

}  // namespace

RowWriter::RowWriter(const Layer& layer, LayerPages pages, std::span<const Run> runs, const Tensor& k,
                     const Tensor& v, const Workers& workers)
    : layer_(layer),
      pages_(pages),
      keys_(k.shaped(layer.kv.kvHeads, layer.kv.keyDim)),
      values_(v.shaped(layer.kv.kvHeads, layer.kv.valueDim)),
      pieces_(piecesOf(runs)),
      tasks_(std::min(workers.tasksFor(bytes()), pieces_.size() * layer.kv.kvHeads)) {}

// The tasks share out the pieces' heads, so even one token's write has several.
void RowWriter::operator()(size_t task) const {
  const size_t heads = layer_.kv.kvHeads;
  const size_t all = pieces_.size() * heads;
  const auto startOf = [&](size_t i) { return i * (all / tasks_) + std::min(i, all % tasks_); };
  for (size_t at = startOf(task), end = startOf(task + 1); at < end;) {
    const size_t first = at % heads;
    const size_t count = std::min(heads - first, end - at);
    write(pieces_[at / heads], {static_cast<int>(first), static_cast<int>(first + count)});
    at += count;
  }
}

void RowWriter::write(const PagePiece& piece, Span heads) const {
  const KvShape& kv = layer_.kv;
  const RowCodec keys(layer_, cpu::Role::kKey);
  const RowCodec values(layer_, cpu::Role::kValue);
  const auto store = [&](const RowCodec& codec, Tensor tensor) {
    tensor.data = tensor.at(0, heads.begin);
    tensor.heads = heads.size();
    codec.writeTokens(tensor, piece.index, piece.count, pages_.at(piece.page) + heads.begin * kv.headBytes(),
                      piece.slot);
  };
  try {
    store(keys, keys_);
    if (!kv.valueInKey) store(values, values_);
  } catch (const Error&) {
    // The message must name the piece's first bad value by its place among all the heads.
    const cpu::Target& target = *layer_.kernel.target;
    checkValues(target, "k", keys_, piece.index, piece.count, keys.largest(), infoOf(kv.keyType).name);
    if (!kv.valueInKey)
      checkValues(target, "v", values_, piece.index, piece.count, values.largest(),
                  infoOf(kv.valueType).name);
    throw;
  }
}

void writeRows(const Layer& layer, LayerPages pages, std::span<const Run> runs, const Tensor& k,
               const Tensor& v, const Workers& workers) {
  if (!layer.onGpu()) {
    const RowWriter writer(layer, pages, runs, k, v, workers);
    return workers.executor->forEach(writer.writes().count, workers.threadsFor(writer.bytes()), writer);
  }
  const KvShape& kv = layer.kv;
  if (const std::vector<PagePiece> pieces = piecesOf(runs); !pieces.empty())
    writeOnGpu(layer, pages, pieces, k.shaped(kv.kvHeads, kv.keyDim), v.shaped(kv.kvHeads, kv.valueDim),
               workers);
}

void writeInput(const Layer& layer, LayerPages pages, std::span<const Run> runs, const KvInput& input,
                const Workers& workers) {
  writeRows(layer, pages, runs, input.k.value_or(Tensor{}), input.v.value_or(Tensor{}), workers);
  if (input.indexK) writeIndexKeys(layer, pages, runs, *input.indexK, workers);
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
  std::vector<std::byte> copy(layer.onGpu() ? kv.pageBytes() : 0);
  for (const PagePiece& piece : piecesOf({&run, 1})) {
    if (layer.onGpu()) cuda::Queue().download(copy, pages.at(piece.page));
    const std::byte* page = layer.onGpu() ? copy.data() : pages.at(piece.page);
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
  const auto turn = [&](size_t pair, float& x, float& y) {
    const float turned = x * cosines_[pair] - y * sines_[pair];
    y = x * sines_[pair] + y * cosines_[pair];
    x = turned;
  };
  float* columns = key + rope.offset;
  if (rope.interleaved) {
    for (size_t i = 0; i < pairs; ++i) turn(i, columns[2 * i], columns[2 * i + 1]);
  } else {
    for (size_t i = 0; i < pairs; ++i) turn(i, columns[i], columns[i + pairs]);
  }
}

void moveRow(const Layer& layer, const RopeShift& turn, const std::byte* from, int fromSlot, std::byte* to,
             int toSlot) {
  const KvShape& kv = layer.kv;
  const RowCodec keys(layer, cpu::Role::kKey);
  const RowCodec values(layer, cpu::Role::kValue);
  const float largest = keys.largest();
  for (int head = 0; head < kv.kvHeads; ++head) {
    if (!kv.valueInKey) values.copy(from, fromSlot, to, toSlot, head);
    if (turn.isIdentity() || !layer.rope) {
      keys.copy(from, fromSlot, to, toSlot, head);
      continue;
    }
    float key[kMaxHeadDim];
    keys.read(from, head, fromSlot, key);
    turn.apply(*layer.rope, key);
    // A turn can take a column past its type's range by up to √2.
    if (!layer.kernel.target->allWithin(key, kv.keyDim, largest)) {
      for (int i = 0; i < kv.keyDim; ++i) key[i] = std::clamp(key[i], -largest, largest);
    }
    keys.write(key, to, head, toSlot);
  }
}

}  // namespace pagewise
