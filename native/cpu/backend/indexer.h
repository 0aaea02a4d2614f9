// Chooses the keys of a layer that has an indexer. Nothing here grows with tokens times context.
#pragma once

#include "attention/call.h"
#include "attention/selection.h"

namespace pagewise {

void selectByIndexer(const AttendCall& call, std::span<Selection> tokens, const Workers& workers);

}  // namespace pagewise
