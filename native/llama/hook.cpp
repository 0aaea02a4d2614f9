#include "llama/hook.h"

#include "llama/hyper_connections.h"
#include "llama/norms.h"
#include "llama/recurrent_operators.h"

namespace pagewise::llama {
namespace {

size_t floatsIn(const Node& node) { return api().ggml_nbytes(&node) / sizeof(float); }

// New keys or values, as [heads * dim, tokens].
Tensor newRows(const Node& rows) {
  return {rows.data, floatsIn(rows), KvType::kF32, rows.nb[1] / sizeof(float)};
}

}  // namespace

Hook::Hook(Context& context, const Layout& layout, PackedWeights* weights, const Ngrams* ngrams)
    : context_(context),
      states_(layout.states),
      sparse_(context, layout),
      ngrams_(ngrams),
      matrices_(context, weights),
      target_(weights == nullptr ? nullptr : &weights->target()) {
  for (const AttentionSite& site : layout.sites) {
    const LayerRequest& layer = layout.layers[site.layer];
    sites_.push_back(
        {this, site.layer, layer.sharesKvWith == kNoLayer, layer.attention.isSparse(), site.onlyForLogits});
  }
}

void Hook::begin(Step& step, std::span<const Row> rows) {
  context_.clear();
  step_ = &step;
  tokens_ = 0;
  outputs_.clear();
  outputTokens_.clear();
  for (const Row& row : rows) {
    tokens_ += std::ssize(row.tokens);
    outputs_.push_back(row.outputs);
    for (int back = row.outputs; back > 0; --back) outputTokens_.push_back(tokens_ - back);
  }
  nextSite_ = 0;
  writes_ = {};
  states_.begin(step, rows.size());
  sparse_.begin();
  ngrams_.begin(step, rows);
}

bool Hook::isAttention(const Node& node) {
  return (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0 &&
         (node.op == GGML_OP_FLASH_ATTN_EXT || isReplacedBy(node, attend));
}

bool Hook::visit(Node& node) {
  if (isAttention(node)) {
    if (nextSite_ == sites_.size()) refuse("a pass has more attention nodes than the model has layers");
    if (node.op == GGML_OP_FLASH_ATTN_EXT) rewrite(node, sites_[nextSite_]);
    ++nextSite_;
  } else {
    sparse_.visit(node);
  }
  ngrams_.visit(node);
  if (computes(node)) writes_.see(node);
  states_.visit(node);
  replaceArithmetic(node);
  return false;
}

void Hook::replaceArithmetic(Node& node) {
  if (target_ == nullptr) return;
  matrices_.visit(node);
  if (!computes(node)) return;
  replaceRecurrent(node, *target_);
  replaceHyperConnection(node, *target_);
  replaceNorm(node, std::exchange(computedLast_, &node), *target_);
}

// The node takes the new rows as its K and V, in place of llama.cpp's cache, which is then never written.
void Hook::rewrite(Node& node, Site& site) {
  const Node& q = *node.src[kQ];
  // Rows of one length come as slices along the fourth axis.
  if (q.ne[3] > 1 && q.nb[3] != q.ne[1] * q.nb[1]) refuse("a pass has queries that are unevenly spaced");
  if (site.stores && !site.isSparse) {
    Node* keys = writes_.latestTo(*node.src[kK]);
    Node* values = writes_.latestTo(*node.src[kV]);
    if (keys == nullptr || values == nullptr) refuse("a pass does not cache its keys just before it attends");
    node.src[kK] = keys->src[0];
    node.src[kV] = values->src[0];
    skip(*keys);
    skip(*values);
  }
  replace(node, attend, &site);
}

void Hook::attend(Node* node, int thread, int threads, void* data) {
  const Site& site = *static_cast<Site*>(data);
  Hook& hook = *site.hook;
  hook.context_.share(thread, threads, [&] { hook.attendOn(*node, site, threads); });
}

// On ggml's first thread, which is the one that called `decode` and owns the cache.
void Hook::attendOn(const Node& node, const Site& site, int threads) {
  const LayerSpec& spec = step_->model().attention(site.layer);
  KvInput input;
  if (site.stores && site.isSparse) {
    input = sparse_.newRows(spec);
  } else if (site.stores) {
    input.k = newRows(*node.src[kK]);
    if (!spec.kv.valueInKey) input.v = newRows(*node.src[kV]);
  }
  const Workers workers{&context_.executor(), threads};
  const Node& q = *node.src[kQ];
  const bool hasAllQueries = q.ne[1] * q.ne[3] == tokens_;
  if (site.onlyForLogits && hasAllQueries && std::ssize(outputTokens_) < tokens_)
    return attendForLogits(node, site.layer, input, workers);
  QueryInput queries{
      .q = {q.data, floatsIn(q), KvType::kF32, q.nb[1] / sizeof(float), q.nb[2] / sizeof(float)},
      .out = {node.data, floatsIn(node), KvType::kF32},
  };
  if (!hasAllQueries) queries.lastTokens = outputs_;
  attendWith(site.layer, std::move(queries), input, workers);
}

void Hook::attendWith(int layer, QueryInput queries, const KvInput& input, const Workers& workers) {
  const LayerSpec& spec = step_->model().attention(layer);
  if (spec.isSparse())
    sparse_.addSelection(spec, queries.lastTokens ? outputTokens_.size() : tokens_, outputTokens_, queries);
  step_->attend(layer, queries, input, workers);
}

// The other tokens get zeros, since the graph may go on to compute with them before it drops them.
void Hook::attendForLogits(const Node& node, int layer, const KvInput& input, const Workers& workers) {
  const Node& q = *node.src[kQ];
  std::vector<float> wanted;
  for (const int64_t token : outputTokens_) {
    for (int64_t head = 0; head < q.ne[2]; ++head) {
      const float* row =
          static_cast<const float*>(q.data) + (token * q.nb[1] + head * q.nb[2]) / sizeof(float);
      wanted.insert(wanted.end(), row, row + q.ne[0]);
    }
  }
  const int64_t width = node.ne[0] * node.ne[1];
  std::vector<float> results(outputTokens_.size() * width);
  attendWith(layer, {.q = wanted, .out = results, .lastTokens = outputs_}, input, workers);
  auto* out = static_cast<float*>(node.data);
  std::fill_n(out, tokens_ * width, 0.0F);
  for (size_t i = 0; i < outputTokens_.size(); ++i)
    std::copy_n(&results[i * width], width, out + outputTokens_[i] * width);
}

}  // namespace pagewise::llama
