// Copies between a group's pages and its packed units, which transfer.h describes.
#pragma once

#include "cache/cache_core.h"

namespace pagewise {

// `table` has the tokens' pages, by position / kPageTokens. When unpacking, pages that are kNoPage are
// skipped.
void packTokens(const CacheCore& core, int group, const PageId* table, Span tokens, std::byte* out);
void unpackTokens(const CacheCore& core, int group, const PageId* table, Span tokens,
                  std::span<const std::span<const std::byte>> buffers);

void packState(const CacheCore& core, PageId page, size_t firstByte, std::span<std::byte> out);
void unpackState(const CacheCore& core, PageId page, std::span<const std::span<const std::byte>> buffers);

size_t packedTokenBytes(const Model& model, int group);

}  // namespace pagewise
