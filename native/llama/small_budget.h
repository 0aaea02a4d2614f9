// An indexer keeps about 2000 keys, so in the few tokens of the check at load it would keep them all. For the
// check, llama.cpp's indexers and pagewise's both keep only two candidates.
#pragma once

#include "cache/model.h"
#include "llama/nodes.h"

namespace pagewise::llama {

// So many of the first pass's last tokens want logits, and each has more candidates than it keeps.
constexpr int kSelectingTokens = 8;

// For pagewise's side. Returns the length of that pass, which ends within a block, or 0 without indexers.
int giveSmallBudgets(std::vector<LayerRequest>& layers);

bool picksKeys(const Node& node);

// For llama.cpp's side, once such a node has been computed. Returns, for each token, whether its choice was a
// close call, which rounding or a tie may decide either way.
std::vector<bool> cutToSmallBudget(Node& picks);

}  // namespace pagewise::llama
