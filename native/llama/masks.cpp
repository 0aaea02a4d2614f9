#include "llama/masks.h"

#include <array>

#include "llama/selection_nodes.h"

namespace pagewise::llama {
namespace {

// Beyond any window.
constexpr int kFarPosition = 1 << 26;
constexpr int kNotMasked = -1;
constexpr std::array<int32_t, 5> kAnyTokens{};

// The position of a query, those of all the cached keys, and how many of them each layer's mask lets it see.
struct Probe {
  int query;
  std::vector<int> keys;
  std::vector<int> visible;
};

// `token` is the query's index in the pass.
std::vector<int> countVisible(const std::vector<Node*>& graph, int token, const Layout& layout) {
  constexpr uint16_t kMinusInfinity = 0xfc00;
  std::vector<int> counts;
  for (const Node* node : graph) {
    if (node->op != GGML_OP_FLASH_ATTN_EXT) continue;
    const int block = layout.sites.at(counts.size()).block;
    const Node* mask = node->src[kMask];
    if (const auto selection = SelectionNodes::of(*node)) {
      // QSA has no mask of tokens. The check at load shows which of them it sees.
      if (selection->poolsKeys()) {
        counts.push_back(kNotMasked);
        continue;
      }
      mask = selection->mask->src[kBaseMask];
      if (mask != selection->scores->src[kIndexMask])
        refuse("layer ", block, " has other masks for its indexer and its attention");
    }
    if (mask == nullptr || (mask->flags & GGML_TENSOR_FLAG_INPUT) == 0 || mask->type != GGML_TYPE_F16)
      refuse("layer ", block, " computes its mask, as sparse attention does");
    const std::span row(
        reinterpret_cast<const uint16_t*>(static_cast<char*>(mask->data) + token * mask->nb[1]), mask->ne[0]);
    const auto visible = std::ranges::count(row, 0);
    if (visible + std::ranges::count(row, kMinusInfinity) != mask->ne[0])
      refuse("layer ", block, " adds a bias to its attention scores");
    counts.push_back(static_cast<int>(visible));
  }
  return counts;
}

// Filling a whole window with tokens would take too long, and fewer would not show its edge. So this caches
// only two keys, at `key` and just before `query`. llama.cpp wants a sequence's positions to be consecutive,
// so they go into two sequences, which are then merged.
Probe probeAcross(Context& context, int key, int query, const Layout& layout) {
  const auto at = [](int position) { return std::array{Row{std::span(kAnyTokens).first(1), position, 1}}; };
  context.clear();
  context.dryRun(at(key), 0);
  context.dryRun(at(query - 1), 1);
  context.merge(1, 0);
  return {query, {key, query - 1, query}, countVisible(context.dryRun(at(query), 0), 0, layout)};
}

std::vector<Probe> probeAll(Context& context, int span, const Layout& layout) {
  std::vector<Probe> probes;
  context.clear();
  const std::vector<Node*> graph = context.dryRun(std::array{Row{kAnyTokens, 0, 1}});
  for (int token = 0; token < std::ssize(kAnyTokens); ++token)
    probes.push_back({token, {0, 1, 2, 3, 4}, countVisible(graph, token, layout)});
  probes.push_back(probeAcross(context, 0, kFarPosition, layout));
  // A key just outside a window and one just inside it, both in an earlier chunk than the query. Then the
  // first key of a chunk, probe from its last position.
  if (span > 2 && span < kFarPosition) {
    for (const auto& [key, query] : {std::pair{0, span}, {1, span}, {span, 2 * span - 1}})
      probes.push_back(probeAcross(context, key, query, layout));
  }
  return probes;
}

}  // namespace

void readMasks(Context& context, int span, Layout& layout) {
  if (layout.sites.empty()) return;
  const std::vector<Probe> probes = probeAll(context, span, layout);
  for (size_t site = 0; site < layout.sites.size(); ++site) {
    LayerSpec& spec = layout.layers[layout.sites[site].layer].attention;
    const auto explains = [&](int window, int chunk) {
      spec.window = window;
      spec.attentionChunk = chunk;
      return std::ranges::all_of(probes, [&](const Probe& probe) {
        const auto sees = [&](int key) {
          return key >= spec.firstVisible(probe.query) && key <= probe.query;
        };
        const int visible = probe.visible.at(site);
        return visible == kNotMasked || std::ranges::count_if(probe.keys, sees) == visible;
      });
    };
    if (!explains(0, 0) && !explains(span, 0) && !explains(0, span))
      refuse("layer ", layout.sites[site].block, " has a mask that is neither causal, a window nor chunks");
  }
}

}  // namespace pagewise::llama
