// Tokens with their identity: what decides whether two sequences may share a page.
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <span>
#include <vector>

#include "attention/batch.h"

namespace pagewise {

using Token = int32_t;
using Key = uint64_t;  // a token's identity: its id, mixed with the content's digest inside a media span

// As a count of exact tokens: nothing has been shifted.
constexpr int kAllExact = INT_MAX;

struct Media : Span {
  std::array<uint64_t, 4> digest;  // SHA-256 of the content's id
  // The prompt's token at `begin`. A sequence may go on with other tokens than its prompt's, and if it has
  // another one there, the span does not apply to it.
  Token firstToken = 0;
};

// The identity of up to a page of tokens.
struct PageKey {
  std::array<Key, kPageTokens> keys{};  // zero from `count` on
  uint8_t count = 0;
  bool approximate = false;  // whether any of the tokens lies at or after a shift

  bool isFull() const { return count == kPageTokens; }
  int commonWith(const PageKey& other) const;
  bool startsWith(const PageKey& prefix) const { return commonWith(prefix) == prefix.count; }
  PageKey prefix(int length) const;
  // Ignores `approximate`.
  uint64_t hash(uint64_t seed) const;

  bool operator==(const PageKey&) const = default;
  // Exact page keys first, then as in a dictionary.
  bool operator<(const PageKey& other) const;
};

struct TokenView {
  std::span<const Token> tokens;
  std::span<const Media> media;  // in order
  // Set if tokens see ahead within a span. Their KV then depends on where it ends, so their identity must
  // too.
  bool endsMatter = false;
  int exactTokens = kAllExact;

  int size() const { return static_cast<int>(tokens.size()); }
  bool has(const Media& span) const { return span.begin < size() && tokens[span.begin] == span.firstToken; }

  // The span that has tokens on both sides of this length, or null.
  const Media* spanSplitBy(int length) const;
  // The length, or the start of the span that it splits.
  int snapBack(int length) const;

  PageKey pageKey(int begin, int end) const;
  PageKey pageFrom(int begin) const { return pageKey(begin, std::min(begin + kPageTokens, size())); }
  // A quick test that `page` is whole, exact, and equal to this text from `begin` on. It is false for any
  // page that overlaps media, so on false, compare page keys.
  bool matchesQuickly(const PageKey& page, int begin) const {
    if (!page.isFull() || page.approximate || begin + kPageTokens > std::min(size(), exactTokens))
      return false;
    Key differences = 0;
    for (int i = 0; i < kPageTokens; ++i) differences |= page.keys[i] ^ static_cast<Key>(tokens[begin + i]);
    if (differences != 0) return false;
    const auto span = std::ranges::upper_bound(media, begin, {}, &Span::end);
    return span == media.end() || span->begin >= begin + kPageTokens;
  }
  // The keys of the exact tokens. A store's records are addressed by them, so the way that they are computed
  // must never change.
  std::vector<Key> exactKeys() const;
  // The tokens from the last page boundary up to this length.
  PageKey tail(int length) const { return pageKey(length / kPageTokens * kPageTokens, length); }
  Key key(int position) const {
    return media.empty() ? tokens[position] : pageKey(position, position + 1).keys[0];
  }
};

}  // namespace pagewise
