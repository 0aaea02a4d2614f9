#include "test/cuda/driven_cache.h"

namespace pagewise::test {

Floats DrivenCache::step(const std::vector<Row>& rows, bool attends) const {
  const Model& model = cache->core().model;
  const Layer& first = model.attention(0);
  Tensors batch;
  std::vector<StepRow> stepRows;
  for (const auto& [sequence, text, count, token] : rows) {
    const auto append = [&](Floats& to, const Floats& from, int start, int tokens) {
      const size_t size = from.size() / tokens;
      to.insert(to.end(), from.begin() + start * size, from.begin() + (start + count) * size);
    };
    if (attends)
      append(batch.q, text->q, sequence->length() - text->firstQuery, text->tokens - text->firstQuery);
    append(batch.k, text->k, sequence->length(), text->tokens);
    append(batch.v, text->v, sequence->length(), text->tokens);
    stepRows.push_back({sequence, std::vector<Token>(count, token)});
  }
  const size_t outSize = batch.q.size() / first.kv.keyDim * first.kv.valueDim;
  Floats out(outSize * model.layers().size());
  Step step(cache, std::move(stepRows));
  for (int layer = 0; layer < std::ssize(model.layers()); ++layer) {
    const bool stores = model.layers()[layer].source == layer;
    KvInput input;
    if (stores) input.k = batch.k;
    if (stores && !first.kv.valueInKey) input.v = batch.v;
    if (attends) step.attend(layer, {batch.q, std::span(out).subspan(layer * outSize, outSize)}, input);
    if (!attends && stores) step.write(layer, input);
  }
  step.commit();
  return out;
}

Floats DrivenCache::attendAll(const Tensors& text, int chunk) const {
  cache->clear();
  Prompt prompt{std::vector<Token>(text.tokens)};
  for (const Span& span : text.media) prompt.media.push_back({span, {}});
  const Handle sequence = cache->open(std::move(prompt));
  if (text.firstQuery > 0) step({{sequence, &text, text.firstQuery}}, false);
  Floats out;
  while (sequence->length() < text.tokens) {
    const Floats part = step({{sequence, &text, std::min(chunk, text.tokens - sequence->length())}});
    out.insert(out.end(), part.begin(), part.end());
  }
  return out;
}

Tensors DrivenCache::read(const Handle& sequence, const Tensors& text, int layer, int first) const {
  const KvShape& kv = cache->core().model.attention(layer).kv;
  Tensors stored = text;
  const size_t rows = size_t{1} * (sequence->length() - first) * kv.kvHeads;
  stored.k.resize(rows * kv.keyDim);
  stored.v.resize(rows * kv.valueDim);
  sequence->read(layer, {first, sequence->length()}, stored.k.data(), stored.v.data());
  return stored;
}

}  // namespace pagewise::test
