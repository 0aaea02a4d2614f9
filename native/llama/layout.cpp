#include "llama/layout.h"

#include <array>
#include <charconv>
#include <map>
#include <string_view>

#include "llama/indexer.h"
#include "llama/rope.h"

namespace pagewise::llama {
namespace {

constexpr int kTrialTokens = 3;

// The number that follows the last `prefix` in a tensor's name, or -1.
int numberAfter(std::string_view prefix, std::string_view name) {
  int number = -1;
  if (const size_t at = name.rfind(prefix); at != std::string_view::npos)
    std::from_chars(name.data() + at + prefix.size(), name.data() + name.size(), number);
  return number;
}

bool sumsOver(const Node& node, int count) {
  return node.op == GGML_OP_MUL_MAT && !isWeights(*node.src[0]) && node.src[0]->ne[0] == count;
}

// Something else may happen to number as many as the first trial's tokens.
bool sumsOverTokensAgain(Context& context) {
  constexpr int kTokens = 37;
  const std::array<int32_t, kTokens> tokens{};
  context.clear();
  return std::ranges::any_of(context.dryRun(std::array{Row{tokens, 0, 1}}),
                             [](const Node* node) { return sumsOver(*node, kTokens); });
}

class LayoutReader {
 public:
  LayoutReader(const Context& context, const std::vector<Node*>& graph) : context_(context) {
    for (const Node* node : graph) {
      if (node->op != GGML_OP_FLASH_ATTN_EXT) continue;
      if (const auto selection = SelectionNodes::of(*node)) selecting_.add(selection->indexKeys());
    }
  }

  void read(Node& node) {
    for (const Node* source : node.src) {
      if (source != nullptr && numberAfter("blk.", source->name) >= 0)
        block_ = numberAfter("blk.", source->name);
    }
    if (node.op == GGML_OP_FLASH_ATTN_EXT) {
      readAttention(node);
    } else if (selecting_.follow(node)) {
      if (KvWrites::isWrite(node)) blockKeys_[&rootOf(node)] = node.src[0];
    } else if (node.op == GGML_OP_ROPE) {
      ropes_.push_back(&node);
      layout_.longestSequence = std::min(layout_.longestSequence, longestSequenceFor(node));
    } else if (KvWrites::isWrite(node)) {
      if (!unread_.emplace(&rootOf(node), Write{node.src[0], block_}).second ||
          owners_.contains(&rootOf(node)))
        refuseLayer("writes to ", rootOf(node).name, " twice in a pass");
    } else {
      readMemoryAccess(node);
    }
    if (sumsOver(node, kTrialTokens))
      layout_.inexactBecause =
          concat("layer ", block_, " adds up a pass's tokens in one product, as linear attention does");
    if (isInMemory(node)) {
      for (AttentionSite& site : layout_.sites) site.onlyForLogits = false;
    }
    if (node.view_src != nullptr && node.view_src->op == GGML_OP_GET_ROWS) {
      if (StateTensor* state = stateOf(*node.view_src->src[0])) state->changedInPlace = true;
    }
    writes_.see(node);
  }

  Layout finish() {
    for (const auto& [tensor, write] : unread_) {
      block_ = write.block;
      refuseLayer("caches ", tensor->name, ", which are not the keys or values of its attention");
    }
    for (const StateTensor& state : layout_.states) {
      if (writtenBytes_[state.tensor] != state.rowBytes())
        refuse("a pass does not write all of the state ", state.tensor->name, " exactly once");
    }
    if (layout_.layers.empty()) refuse("its graph has neither attention nor recurrent state");
    // Without any rotation, positions come from the embeddings, and no key can be moved.
    const auto rotates = [](const LayerRequest& layer) {
      return layer.attention.rope && layer.attention.rope->invFreq.front() != 0;
    };
    if (std::ranges::none_of(layout_.layers, rotates)) {
      for (LayerRequest& layer : layout_.layers) layer.attention.rope.reset();
    }
    return std::move(layout_);
  }

 private:
  struct Write {
    const Node* rows;
    int block;
  };

  template <class... Parts>
  [[noreturn]] void refuseLayer(const Parts&... reason) const {
    refuse("layer ", block_, " ", reason...);
  }

  void readAttention(const Node& node) {
    const Node& q = *node.src[kQ];
    const Node& k = *node.src[kK];
    const Node& v = *node.src[kV];
    if (!isInMemory(k) || !isInMemory(v))
      refuseLayer("attends over keys that are not simply those of a KV cache");
    if (selecting_.reaches(q)) refuseLayer("has queries that depend on an indexer's keys");
    if (floatParam(node, 1) != 0) refuseLayer("uses ALiBi, which pagewise does not have");
    if (!hasFloatRows(q)) refuseLayer("has queries that are not rows of f32");

    LayerRequest layer;
    LayerSpec& spec = layer.attention;
    spec.queryHeads = static_cast<int>(q.ne[2]);
    spec.kv.kvHeads = static_cast<int>(k.ne[2]);
    spec.kv.keyDim = static_cast<int>(k.ne[0]);
    spec.kv.valueDim = static_cast<int>(v.ne[0]);
    spec.kv.valueInKey = &rootOf(v) == &rootOf(k);
    spec.scale = floatParam(node, 0);
    spec.softcap = floatParam(node, 2);
    if (const Node* sinks = node.src[kSinks]) {
      if (rootOf(*sinks).op != GGML_OP_NONE) refuseLayer("computes its attention sinks");
      const auto* values = static_cast<const float*>(sinks->data);
      spec.sinks.assign(values, values + spec.queryHeads);
    }
    if (spec.kv.valueInKey && (v.data != k.data || v.nb[2] != k.nb[2]))
      refuseLayer("takes its values from within its keys, but not from their first columns");

    const auto index = static_cast<int>(layout_.layers.size());
    AttentionSite site{index, block_, true};
    if (const auto selection = SelectionNodes::of(node)) readSelection(*selection, spec, site);
    if (const auto owner = owners_.find(&rootOf(k)); owner != owners_.end()) {
      layer.sharesKvWith = owner->second;
      if (!owners_.contains(&rootOf(v)) || owners_[&rootOf(v)] != owner->second)
        refuseLayer("shares another layer's keys, but not its values");
      if (spec.indexer) refuseLayer("shares another layer's keys, but has an indexer of its own");
    } else {
      const Node& keys = claim(k, index, spec);
      site.keys = &rootOf(k);
      if (!spec.kv.valueInKey) {
        claim(v, index, spec);
        site.values = &rootOf(v);
      }
      spec.rope = readRope(keys, ropes_, spec.kv.keyDim);
    }
    layout_.skipsTokens |= q.ne[1] < kTrialTokens;
    layout_.sites.push_back(site);
    layout_.layers.push_back(std::move(layer));
    ropes_.clear();
  }

  // A layer runs an indexer, or takes the selection of the latest one.
  void readSelection(const SelectionNodes& nodes, LayerSpec& spec, AttentionSite& site) {
    spec.sparse = std::exchange(latestPicks_, nodes.picks) == nodes.picks;
    if (spec.sparse) return;
    site.indexKeys = &nodes.indexKeys();
    const auto write = unread_.extract(site.indexKeys);
    if (write.empty()) refuseLayer("selects with the indexer's keys of another layer");
    spec.indexer = readIndexer(context_, nodes, *write.mapped().rows, blockKeys_[site.indexKeys]);
    if (!spec.indexer) refuseLayer("has sparse attention whose indexer is neither DSA nor QSA");
  }

  // Makes a layer the owner of one of the cache's tensors, and returns the new rows.
  const Node& claim(const Node& view, int layer, const LayerSpec& spec) {
    const auto write = unread_.find(&rootOf(view));
    if (write == unread_.end() || (!spec.isSparse() && writes_.latestTo(view) == nullptr)) {
      refuseLayer(
          "computes something between caching its keys and attending, such as a sparse or biased mask");
    }
    const Node& rows = *write->second.rows;
    if (rows.type != GGML_TYPE_F32 || rows.ne[0] != view.ne[0] * view.ne[2] || rows.ne[1] != kTrialTokens ||
        view.view_offs != 0) {
      refuseLayer("caches something other than one row of f32 heads for each token in ", rootOf(view).name);
    }
    unread_.erase(&rootOf(view));
    owners_[&rootOf(view)] = layer;
    return rows;
  }

  // llama.cpp zeroes a new sequence's state by scaling it, then gathers the rows, and later copies new ones
  // in.
  void readMemoryAccess(const Node& node) {
    if (isInMemory(node)) {
      if (node.op == GGML_OP_SCALE) return addState(rootOf(node));
      if (node.op != GGML_OP_CPY || stateOf(node) == nullptr || node.src[0]->type != GGML_TYPE_F32 ||
          isInMemory(*node.src[0])) {
        refuseLayer("writes to ", rootOf(node).name, " with ", api().ggml_op_desc(&node),
                    ", which pagewise cannot follow");
      }
      writtenBytes_[&rootOf(node)] += elementsOf(node) * sizeof(float);
      return;
    }
    for (const Node* source : node.src) {
      if (source == nullptr || !isInMemory(*source)) continue;
      StateTensor* state = stateOf(*source);
      if (state == nullptr) {
        refuseLayer("reads ", rootOf(*source).name, " with ", api().ggml_op_desc(&node),
                    ", so its attention is sparse or is not llama.cpp's flash attention");
      }
      const bool gathersRows = node.op == GGML_OP_GET_ROWS && node.nb[1] == state->rowBytes();
      state->readInPlace |= !gathersRows;
    }
  }

  StateTensor* stateOf(const Node& view) {
    const auto found = std::ranges::find(layout_.states, &rootOf(view), &StateTensor::tensor);
    return found == layout_.states.end() ? nullptr : &*found;
  }

  // The tensors of one block, such as a convolution's and a delta rule's, make one layer of the cache.
  void addState(const Node& tensor) {
    if (stateOf(tensor) != nullptr) return;
    if (tensor.type != GGML_TYPE_F32) refuseLayer("has a state, ", tensor.name, ", that is not f32");
    const auto [entry, isNew] =
        stateLayers_.try_emplace(numberAfter("_l", tensor.name), static_cast<int>(layout_.layers.size()));
    if (isNew) layout_.layers.emplace_back();
    size_t& bytes = layout_.layers[entry->second].stateBytes;
    layout_.states.push_back({&tensor, entry->second, bytes, false, false});
    bytes += layout_.states.back().rowBytes();
  }

  const Context& context_;
  Layout layout_;
  int block_ = 0;  // the file's layer whose weights were used last
  KvWrites writes_;
  std::vector<const Node*> ropes_;       // since the last attention
  std::map<const Node*, Write> unread_;  // written tensors that no attention has claimed
  std::map<const Node*, int> owners_;
  IndexKeyFlow selecting_;
  std::map<const Node*, const Node*> blockKeys_;  // by the tensor that they are written to
  const Node* latestPicks_ = nullptr;
  std::map<int, int> stateLayers_;
  std::map<const Node*, size_t> writtenBytes_;
};

}  // namespace

Layout readLayout(Context& context) {
  const std::array<int32_t, kTrialTokens> tokens{};
  context.clear();
  const std::vector<Node*> graph = context.dryRun(std::array{Row{tokens, 0, 1}});
  LayoutReader reader(context, graph);
  for (Node* node : graph) {
    if (computes(*node)) reader.read(*node);
  }
  Layout layout = reader.finish();
  // llama.cpp assumes that the result has rows only for the tokens that want logits. If it has more, both its
  // own graph and the hooked one give the same wrong row, which the check at load cannot notice.
  if (graph.back()->ne[1] != 1)
    refuse("its last layer computes logits for every token, and llama.cpp would give those of the wrong one");
  if (!layout.inexactBecause.empty() && !sumsOverTokensAgain(context)) layout.inexactBecause.clear();
  return layout;
}

}  // namespace pagewise::llama
