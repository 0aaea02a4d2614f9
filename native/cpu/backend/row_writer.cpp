#include "cpu/backend/row_writer.h"

#include "attention/row_codec.h"
#include "error.h"

namespace pagewise {

RowWriter::RowWriter(const WriteCall& call, const Workers& workers)
    : layer_(*call.layer),
      pages_(call.pages),
      keys_(call.keys()),
      values_(call.values()),
      pieces_(piecesOf(call.runs)),
      tasks_(std::min(workers.tasksFor(bytes()), pieces_.size() * layer_.kv.kvHeads)) {}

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
    const cpu::Target& target = *layer_.target;
    checkValues(target, "k", keys_, piece.index, piece.count, keys.largest(), infoOf(kv.keyType).name);
    if (!kv.valueInKey)
      checkValues(target, "v", values_, piece.index, piece.count, values.largest(),
                  infoOf(kv.valueType).name);
    throw;
  }
}

}  // namespace pagewise
