#include "cache/packed_pages.h"

#include <cstring>

#include "attention/kv_rows.h"
#include "cache/page_view.h"

namespace pagewise {
namespace {

// Calls visit(layer, its part of the page, position, its offset in a packed token). A page has one thread.
template <class Visit>
void forEachToken(const Store& store, int group, const PageId* table, Span tokens, bool writes, Visit visit) {
  const int firstPage = tokens.begin / kPageTokens;
  store.workers.forEach(pagesFor(tokens.end) - firstPage, [&](size_t task) {
    const int index = firstPage + static_cast<int>(task);
    if (table[index] == kNoPage) return;
    PageView view(store.pools[group], table[index]);
    size_t offset = 0;
    for (const int layer : store.model.groups()[group].layers) {
      const Layer& attention = store.model.attention(layer);
      std::byte* page = view.of(store.model.layers()[layer]);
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
void forEachState(const Store& store, PageId page, size_t first, size_t size, Visit visit) {
  const int group = store.model.stateGroup();
  size_t start = 0;
  for (const int index : store.model.groups()[group].layers) {
    const ModelLayer& layer = store.model.layers()[index];
    const size_t begin = std::max(first, start);
    const size_t end = std::min(first + size, start + layer.stateBytes);
    if (begin < end)
      visit(store.pools[group].data(page) + layer.offset + (begin - start), begin - first, end - begin);
    start += layer.stateBytes;
  }
}

}  // namespace

size_t packedTokenBytes(const Model& model, int group) {
  size_t bytes = 0;
  for (const int layer : model.groups()[group].layers) bytes += packedBytes(model.attention(layer));
  return bytes;
}

void packTokens(const Store& store, int group, const PageId* table, Span tokens, std::byte* out) {
  const size_t tokenBytes = packedTokenBytes(store.model, group);
  forEachToken(store, group, table, tokens, false,
               [&](const Layer& layer, const std::byte* page, int position, size_t offset) {
                 packToken(layer, page, position % kPageTokens,
                           out + (position - tokens.begin) * tokenBytes + offset);
               });
}

void unpackTokens(const Store& store, int group, const PageId* table, Span tokens,
                  std::span<const std::span<const std::byte>> parts) {
  const size_t tokenBytes = packedTokenBytes(store.model, group);
  std::vector<const std::byte*> packed;
  for (const std::span<const std::byte> part : parts) {
    for (size_t at = 0; at < part.size(); at += tokenBytes) packed.push_back(part.data() + at);
  }
  forEachToken(store, group, table, tokens, true,
               [&](const Layer& layer, std::byte* page, int position, size_t offset) {
                 unpackToken(layer, packed[position - tokens.begin] + offset, page, position % kPageTokens);
               });
}

void packState(const Store& store, PageId page, size_t firstByte, std::span<std::byte> out) {
  forEachState(store, page, firstByte, out.size(), [&](const std::byte* state, size_t at, size_t bytes) {
    std::memcpy(out.data() + at, state, bytes);
  });
}

void unpackState(const Store& store, PageId page, std::span<const std::span<const std::byte>> parts) {
  store.workers.forEach(parts.size(), [&](size_t part) {
    size_t first = 0;
    for (size_t i = 0; i < part; ++i) first += parts[i].size();
    forEachState(store, page, first, parts[part].size(), [&](std::byte* state, size_t at, size_t bytes) {
      std::memcpy(state, parts[part].data() + at, bytes);
    });
  });
}

}  // namespace pagewise
