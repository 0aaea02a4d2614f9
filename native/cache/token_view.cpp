#include "cache/token_view.h"

#include <algorithm>
#include <string_view>

namespace pagewise {

int PageKey::commonWith(const PageKey& other) const {
  if (approximate != other.approximate) return 0;
  const int most = std::min(count, other.count);
  int common = 0;
  while (common < most && keys[common] == other.keys[common]) ++common;
  return common;
}

PageKey PageKey::prefix(int length) const {
  PageKey result{{}, static_cast<uint8_t>(length), approximate && length > 0};
  std::copy_n(keys.begin(), length, result.keys.begin());
  return result;
}

uint64_t PageKey::hash(uint64_t seed) const {
  std::array<Key, kPageTokens + 1> words{seed};
  std::ranges::copy(keys, words.begin() + 1);
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(words.data()), (count + 1) * sizeof(Key)});
}

bool PageKey::operator<(const PageKey& other) const {
  if (approximate != other.approximate) return other.approximate;
  const int common = commonWith(other);
  return common < other.count && (common == count || keys[common] < other.keys[common]);
}

const Media* TokenView::spanSplitBy(int length) const {
  const auto span = std::ranges::upper_bound(media, length, {}, &Span::end);
  return span != media.end() && span->splitBy(length) && has(*span) ? &*span : nullptr;
}

int TokenView::snapBack(int length) const {
  const Media* span = spanSplitBy(length);
  return span == nullptr ? length : span->begin;
}

std::vector<Key> TokenView::exactKeys() const {
  std::vector<Key> keys(std::min(size(), exactTokens));
  for (int begin = 0; begin < std::ssize(keys); begin += kPageTokens) {
    const PageKey page = pageKey(begin, std::min(begin + kPageTokens, static_cast<int>(keys.size())));
    std::copy_n(page.keys.begin(), page.count, keys.begin() + begin);
  }
  return keys;
}

PageKey TokenView::pageKey(int begin, int end) const {
  PageKey pageKey{{}, static_cast<uint8_t>(end - begin), end > exactTokens && end > begin};
  std::copy(tokens.begin() + begin, tokens.begin() + end, pageKey.keys.begin());
  for (auto span = std::ranges::upper_bound(media, begin, {}, &Span::end);
       span != media.end() && span->begin < end; ++span) {
    if (!has(*span)) continue;
    for (int position = std::max(begin, span->begin); position < std::min(end, span->end); ++position) {
      // The top bit sets media apart from text. Four tokens in a row carry the whole digest between them.
      const Key offset = position - span->begin;
      const Key last = endsMatter && position + 1 == span->end ? 1 : 0;
      Key& key = pageKey.keys[position - begin];
      key = (key ^ span->digest[offset % span->digest.size()] ^ offset << 32 ^ last << 62) | Key{1} << 63;
    }
  }
  return pageKey;
}

}  // namespace pagewise
