// Reads a sparse layer's indexer from the graph.
#pragma once

#include "attention/layer.h"
#include "llama/context.h"
#include "llama/selection_nodes.h"

namespace pagewise::llama {

// `newKeys` are the rows that the layer writes to the indexer's cache, and `blockKeys` the pooled ones, if it
// writes any. Gives nothing unless the nodes are those of DSA or QSA. The check at load has the last word.
std::optional<Indexer> readIndexer(const Context& context, const SelectionNodes& nodes, const Node& newKeys,
                                   const Node* blockKeys);

}  // namespace pagewise::llama
