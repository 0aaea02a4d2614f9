#include "cache/packed_pages.h"

#include <cstring>

#include "attention/kv_rows.h"
#include "cache/page_view.h"

namespace pagewise {
namespace {

// Calls visit(layer, its share of the page, position, its offset in a packed token). Pages are visited in
// parallel, each by one thread.
template <class Visit>
void forEachToken(const CacheCore& core, int group, const PageId* table, Span tokens, bool writes,
                  Visit visit) {
  const int firstPage = tokens.begin / kPageTokens;
  core.workers.forEach(pagesFor(tokens.end) - firstPage, [&](size_t task) {
    const int index = firstPage + static_cast<int>(task);
    if (table[index] == kNoPage) return;
    PageView view(core.pools[group], table[index]);
    size_t offset = 0;
    for (const int layer : core.model.groups()[group].layers) {
      const Layer& attention = core.model.attention(layer);
      std::byte* page = view.of(core.model.layers()[layer]);
      const int end = std::min(tokens.end, (index + 1) * kPageTokens);
      for (int position = std::max(tokens.begin, index * kPageTokens); position < end; ++position)
        visit(attention, page, position, offset);
      offset += packedBytes(attention);
    }
    if (writes) view.saveAs(table[index]);
  });
}

// Calls visit(place in the page, offset in the range, bytes) for each layer's share of a range of packed
// bytes.
template <class Visit>
void forEachState(const CacheCore& core, PageId page, size_t first, size_t size, Visit visit) {
  const int group = core.model.stateGroup();
  size_t start = 0;
  for (const int index : core.model.groups()[group].layers) {
    const ModelLayer& layer = core.model.layers()[index];
    const size_t begin = std::max(first, start);
    const size_t end = std::min(first + size, start + layer.stateBytes);
    if (begin < end)
      visit(core.pools[group].layerPages(layer).at(page) + (begin - start), begin - first, end - begin);
    start += layer.stateBytes;
  }
}

}  // namespace

size_t packedTokenBytes(const Model& model, int group) {
  size_t bytes = 0;
  for (const int layer : model.groups()[group].layers) bytes += packedBytes(model.attention(layer));
  return bytes;
}

void packTokens(const CacheCore& core, int group, const PageId* table, Span tokens, std::byte* out) {
  const size_t tokenBytes = packedTokenBytes(core.model, group);
  forEachToken(core, group, table, tokens, false,
               [&](const Layer& layer, const std::byte* page, int position, size_t offset) {
                 packToken(layer, page, position % kPageTokens,
                           out + (position - tokens.begin) * tokenBytes + offset);
               });
}

void unpackTokens(const CacheCore& core, int group, const PageId* table, Span tokens,
                  std::span<const std::span<const std::byte>> buffers) {
  const size_t tokenBytes = packedTokenBytes(core.model, group);
  std::vector<const std::byte*> packed;
  for (const std::span<const std::byte> buffer : buffers) {
    for (size_t at = 0; at < buffer.size(); at += tokenBytes) packed.push_back(buffer.data() + at);
  }
  forEachToken(core, group, table, tokens, true,
               [&](const Layer& layer, std::byte* page, int position, size_t offset) {
                 unpackToken(layer, packed[position - tokens.begin] + offset, page, position % kPageTokens);
               });
}

void packState(const CacheCore& core, PageId page, size_t firstByte, std::span<std::byte> out) {
  forEachState(core, page, firstByte, out.size(), [&](const std::byte* state, size_t at, size_t bytes) {
    std::memcpy(out.data() + at, state, bytes);
  });
}

void unpackState(const CacheCore& core, PageId page, std::span<const std::span<const std::byte>> buffers) {
  core.workers.forEach(buffers.size(), [&](size_t buffer) {
    size_t first = 0;
    for (size_t i = 0; i < buffer; ++i) first += buffers[i].size();
    forEachState(core, page, first, buffers[buffer].size(), [&](std::byte* state, size_t at, size_t bytes) {
      std::memcpy(state, buffers[buffer].data() + at, bytes);
    });
  });
}

}  // namespace pagewise
