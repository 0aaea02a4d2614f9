#include "llama/sparse_hook.h"

namespace pagewise::llama {
namespace {

// If there are more rows than tokens, keeps those of `outputs`, which ascend.
template <class Value>
std::span<const Value> rowsFor(std::vector<Value>& rows, size_t width, size_t tokens,
                               std::span<const int64_t> outputs) {
  if (rows.size() <= tokens * width) return rows;
  for (size_t i = 0; i < outputs.size(); ++i)
    std::memmove(&rows[i * width], &rows[outputs[i] * width], width * sizeof(Value));
  rows.resize(outputs.size() * width);
  return rows;
}

void assignAll(std::vector<float>& to, const Node& from) {
  to.assign(rowOf<float>(from, 0), rowOf<float>(from, 0) + elementsOf(from));
}

}  // namespace

SparseHook::SparseHook(Context& context, const Layout& layout) : context_(context) {
  for (const AttentionSite& site : layout.sites) {
    const LayerSpec& spec = layout.layers[site.layer].attention;
    if (!spec.isSparse()) continue;
    const KvShape& kv = spec.kv;
    sharesSelections_ |= spec.sparse;
    if (site.keys != nullptr) copies_[site.keys] = {this, &keys_, int64_t{kv.kvHeads} * kv.keyDim};
    if (site.values != nullptr) copies_[site.values] = {this, &values_, int64_t{kv.kvHeads} * kv.valueDim};
    if (!spec.indexer) continue;
    copies_[site.indexKeys] = {this, &indexKeys_, spec.indexer->dim};
    flowAtStart_.add(*site.indexKeys);
  }
}

void SparseHook::visit(Node& node) {
  if (copies_.empty() || !computes(node) || isReplacedBy(node, copyRows) || isReplacedBy(node, copyQueries))
    return;
  if (flow_.follow(node)) {
    node.op == GGML_OP_LIGHTNING_INDEXER ? replace(node, copyQueries, this) : skip(node);
  } else if (const auto copy = copies_.find(node.view_src); copy != copies_.end()) {
    replace(node, copyRows, &copy->second);
  }
}

void SparseHook::copyRows(Node* node, int thread, int threads, void* data) {
  const Copy& copy = *static_cast<Copy*>(data);
  const Node& rows = *node->src[0];
  copy.hook->context_.share(thread, threads, [&] {
    copy.to->clear();
    for (int64_t token = 0; token < rows.ne[1]; ++token)
      copy.to->insert(copy.to->end(), rowOf<float>(rows, token), rowOf<float>(rows, token) + copy.columns);
  });
}

void SparseHook::copyQueries(Node* node, int thread, int threads, void* data) {
  SparseHook& hook = *static_cast<SparseHook*>(data);
  hook.context_.share(thread, threads, [&] {
    assignAll(hook.indexQ_, *node->src[kIndexQ]);
    assignAll(hook.indexWeights_, *node->src[kIndexWeights]);
  });
}

KvInput SparseHook::newRows(const LayerSpec& layer) const {
  KvInput input{.k = keys_, .v = {}};
  if (!layer.kv.valueInKey) input.v = values_;
  if (layer.indexer) input.indexK = indexKeys_;
  return input;
}

// No layer needs a token that an earlier one has dropped.
void SparseHook::addSelection(const LayerSpec& layer, size_t tokens, std::span<const int64_t> outputs,
                              QueryInput& queries) {
  if (!layer.indexer) {
    queries.selected = rowsFor(selected_, selectedWidth_, tokens, outputs);
    return;
  }
  const Indexer& indexer = *layer.indexer;
  queries.indexQ = rowsFor(indexQ_, size_t{1} * indexer.heads * indexer.dim, tokens, outputs);
  if (indexer.kind == Indexer::Kind::kDsa)
    queries.indexWeights = rowsFor(indexWeights_, indexer.heads, tokens, outputs);
  if (!sharesSelections_) return;
  selectedWidth_ = indexer.width();
  selected_.resize(tokens * selectedWidth_);
  queries.selectedOut = selected_;
}

}  // namespace pagewise::llama
