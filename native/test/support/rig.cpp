#include "test/support/rig.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "attention/call.h"
#include "attention/kv_rows.h"
#include "cpu/thread_pool.h"

namespace pagewise::test {
namespace {

void append(Floats& to, const Floats& from, int firstToken, int tokens, size_t tokenSize) {
  const float* first = from.data() + firstToken * tokenSize;
  to.insert(to.end(), first, first + tokens * tokenSize);
}

}  // namespace

Workers workersOf(int threads) {
  static cpu::ThreadPool pool(kManyThreads);
  return {&pool, threads};
}

Rig::Rig(const LayerSpec& spec, const cpu::Isa& isa, int pageCount, int fill)
    : layer_(chooseLayer(spec, isa)) {
  const size_t bytes = pageCount * layer_.kv.pageBytes();
  std::memset(memory_.reserve(bytes), fill, bytes);
  for (const int first : {0, 1}) {
    for (int page = first; page < pageCount; page += 2) free_.push_back(page);
  }
}

std::vector<Run> Rig::write(const std::vector<Chunk>& chunks, int threads) {
  const KvShape& kv = layer_.kv;
  std::vector<Run> runs;
  Floats k;
  Floats v;
  for (const auto [sequence, count] : chunks) {
    while (static_cast<int>(sequence->pages.size()) < pagesFor(sequence->length + count)) {
      sequence->pages.push_back(free_.at(free_.size() - 1));
      free_.pop_back();
    }
    const Tensors& tensors = *sequence->tensors;
    runs.push_back({sequence->pages.data(), sequence->length, count, tensors.media});
    append(k, tensors.k, sequence->length, count, size_t{1} * kv.kvHeads * kv.keyDim);
    if (!kv.valueInKey) append(v, tensors.v, sequence->length, count, size_t{1} * kv.kvHeads * kv.valueDim);
    sequence->length += count;
  }
  writeKv({&layer_, pages(), runs, {k, v}}, workersOf(threads));
  return runs;
}

void Rig::store(RigSequence& sequence, int count) {
  if (count > 0) write({{&sequence, count}}, 1);
}

void Rig::step(const std::vector<Chunk>& chunks, int threads) {
  Floats q;
  int tokens = 0;
  for (const auto [sequence, count] : chunks) {
    append(q, sequence->tensors->q, sequence->length - sequence->tensors->firstQuery, count,
           size_t{1} * layer_.queryHeads * layer_.kv.keyDim);
    tokens += count;
    std::fill_n(sequence->pages.begin(), layer_.firstVisible(sequence->length) / kPageTokens, kNoPage);
  }
  const std::vector<Run> runs = write(chunks, threads);
  const size_t tokenSize = size_t{1} * layer_.queryHeads * layer_.kv.valueDim;
  Floats out(tokens * tokenSize, std::numeric_limits<float>::quiet_NaN());
  attend({&layer_, pages(), runs, q, out}, workersOf(threads));
  int first = 0;
  for (const auto [sequence, count] : chunks) {
    append(sequence->out, out, first, count, tokenSize);
    first += count;
  }
}

Tensors Rig::stored(const RigSequence& sequence) const {
  Tensors tensors = *sequence.tensors;
  tensors.v.resize(size_t{1} * tensors.tokens * layer_.kv.kvHeads * layer_.kv.valueDim);
  readRows(layer_, pages(), {sequence.pages.data(), 0, tensors.tokens}, tensors.k.data(), tensors.v.data());
  return tensors;
}

Floats attendAll(const LayerSpec& spec, const cpu::Isa& isa, const Tensors& tensors, const Feeding& feeding) {
  Rig rig(spec, isa, pagesFor(tensors.tokens), feeding.fill);
  RigSequence sequence{&tensors};
  rig.store(sequence, tensors.firstQuery);
  for (size_t i = 0; sequence.length < tensors.tokens; ++i) {
    int end = std::min(tensors.tokens, sequence.length + feeding.chunks[i % feeding.chunks.size()]);
    for (const Span& span : tensors.media) end = span.splitBy(end) ? span.end : end;
    rig.step({{&sequence, end - sequence.length}}, feeding.threads);
  }
  return sequence.out;
}

Tensors asStored(const LayerSpec& spec, const cpu::Isa& isa, const Tensors& tensors) {
  Rig rig(spec, isa, pagesFor(tensors.tokens));
  RigSequence sequence{&tensors};
  rig.store(sequence, tensors.tokens);
  return rig.stored(sequence);
}

}  // namespace pagewise::test
