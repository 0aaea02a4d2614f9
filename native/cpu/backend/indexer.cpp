#include "cpu/backend/indexer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "cpu/backend/gathered_keys.h"
#include "error.h"

namespace pagewise {
namespace {

using cpu::kBlockKeys;

// Fewer candidates than this are not worth a thread of their own.
constexpr int kLeastPerPiece = 1024;

// The best candidates so far. Their order is total, so it does not matter how they were split among threads.
class Shortlist {
 public:
  explicit Shortlist(int wanted) : wanted_(wanted) {}

  // Candidates come in ascending order, so one that ties with the worst on the list loses.
  void offer(const float* ranks, int first, int count) {
    if (entries_.size() < size_ + kBlockKeys) entries_.resize(2 * size_ + kBlockKeys);
    const float floor = floor_;
    uint64_t* next = entries_.data() + size_;
    for (int i = 0; i < count; ++i) {
      *next = entryOf(ranks[i], first + i);
      next += ranks[i] > floor ? 1 : 0;
    }
    size_ = next - entries_.data();
    if (size_ >= 2 * wanted_) shorten();
  }

  void merge(const Shortlist& other) {
    entries_.resize(size_);
    entries_.insert(entries_.end(), other.entries_.begin(), other.entries_.begin() + other.size_);
    size_ = entries_.size();
  }

  std::vector<int32_t> take() {
    if (size_ > wanted_) shorten();
    std::vector<int32_t> candidates(size_);
    for (size_t i = 0; i < size_; ++i) candidates[i] = static_cast<int32_t>(~entries_[i]);
    return candidates;
  }

 private:
  // Ranks are kept as unsigned words that sort as the floats do.
  static uint32_t flip(uint32_t bits, bool negative) { return negative ? ~bits : bits ^ 0x80000000; }

  static uint64_t entryOf(float rank, int candidate) {
    const auto bits = std::bit_cast<uint32_t>(rank);
    return uint64_t{flip(bits, bits >> 31 != 0)} << 32 | ~static_cast<uint32_t>(candidate);
  }

  void shorten() {
    const auto worst = entries_.begin() + wanted_ - 1;
    std::nth_element(entries_.begin(), worst, entries_.begin() + size_, std::greater<>());
    floor_ = std::bit_cast<float>(flip(static_cast<uint32_t>(*worst >> 32), *worst >> 63 == 0));
    size_ = wanted_;
  }

  size_t wanted_;
  std::vector<uint64_t> entries_;
  size_t size_ = 0;
  float floor_ = -std::numeric_limits<float>::infinity();
};

class Selector {
 public:
  Selector(const AttendCall& call, std::span<Selection> tokens)
      : call_(call), layer_(*call.layer), indexer_(*layer_.indexer), tokens_(tokens) {}

  void select(const Workers& workers) {
    const std::vector<Span> tiles = makeTiles();
    int most = 0;
    for (const Selection& token : tokens_) most = std::max(most, candidatesOf(token));
    const int wantedPieces =
        workers.threads == 1 || tiles.empty() ? 1 : 2 * workers.threads / static_cast<int>(tiles.size());
    pieces_ = std::max(1, std::min(wantedPieces, most / std::max(kLeastPerPiece, indexer_.kept)));
    lists_.assign(tokens_.size() * pieces_, Shortlist(indexer_.kept));
    workers.forEach(tiles.size() * pieces_,
                    [&](size_t task) { score(tiles[task / pieces_], static_cast<int>(task % pieces_)); });
    workers.forEach(tokens_.size(), [&](size_t token) { finish(token); });
  }

 private:
  int candidatesOf(const Selection& token) const { return (token.position + 1) / indexer_.blockSize; }
  bool keepsAll(const Selection& token) const { return candidatesOf(token) <= indexer_.kept; }

  // Neighbours in one sequence, as many as a tile has rows for.
  std::vector<Span> makeTiles() const {
    std::vector<Span> tiles;
    for (int token = 0; token < std::ssize(tokens_); ++token) {
      if (keepsAll(tokens_[token])) continue;
      const bool joins = !tiles.empty() && tiles.back().end == token &&
                         tokens_[token - 1].pages == tokens_[token].pages &&
                         (token + 1 - tiles.back().begin) * indexer_.heads <= kTileRows;
      joins ? void(++tiles.back().end) : tiles.push_back({token, token + 1});
    }
    return tiles;
  }

  void score(Span tile, int piece) {
    const cpu::Target& target = *layer_.target;
    const int heads = indexer_.heads;
    const Selection& last = tokens_[tile.end - 1];
    cpu::Block block{};
    Scratch::ofThread().prepare(block, (tile.end - tile.begin) * heads, indexer_.dim);
    block.scale = static_cast<float>(1 / std::sqrt(indexer_.dim));
    const float* queries = call_.sparse.indexQ + size_t{1} * tokens_[tile.begin].index * heads * indexer_.dim;
    for (int row = 0; row < block.rows; ++row, queries += indexer_.dim) {
      target.keys[static_cast<int>(KvType::kF32)].packQuery(block, row, queries);
    }

    const auto edge = [&](int index) {
      return static_cast<int>(int64_t{candidatesOf(last)} * index / pieces_);
    };
    const int end = edge(piece + 1);
    for (int first = edge(piece); first < end; first += kBlockKeys) {
      checkCancelled(call_.cancelled);
      RowList keys;
      keys.count = std::min(kBlockKeys, end - first);
      for (int i = 0; i < 2 * kBlockKeys; ++i) {
        const int position = (std::min(first + i, end - 1) + 1) * indexer_.blockSize - 1;
        keys.rows[i] =
            call_.pages.at(last.pages[position / kPageTokens]) + layer_.candidateAt(position % kPageTokens);
      }
      GatheredKeys(target, block, keys.count).score(layer_.indexType(), keys);
      for (int token = tile.begin; token < tile.end; ++token) {
        rank(token, piece, block.scores + (token - tile.begin) * heads * kBlockKeys,
             {first, first + keys.count});
      }
    }
  }

  void rank(int token, int piece, const float* scores, Span candidates) {
    const cpu::Target& target = *layer_.target;
    const int index = tokens_[token].index;
    const int count = std::min(candidates.end, candidatesOf(tokens_[token])) - candidates.begin;
    if (count <= 0) return;
    const float* weights = call_.sparse.indexWeights;
    float ranks[kBlockKeys];
    target.sparse.sumHeads(scores, indexer_.heads,
                           weights == nullptr ? nullptr : weights + size_t{1} * index * indexer_.heads,
                           ranks);
    if (!target.allWithin(ranks, count, std::numeric_limits<float>::max())) {
      fail(ErrorCode::kRange, "index must be small enough for f32, but a score of token ", index,
           " overflows");
    }
    lists_[token * pieces_ + piece].offer(ranks, candidates.begin, count);
  }

  // The chosen blocks, then the tokens after the last whole block.
  void finish(size_t index) {
    Selection& token = tokens_[index];
    const int size = indexer_.blockSize;
    int rest = 0;
    token.keys.clear();
    if (!keepsAll(token)) {
      Shortlist& list = lists_[index * pieces_];
      for (int piece = 1; piece < pieces_; ++piece) list.merge(lists_[index * pieces_ + piece]);
      std::vector<int32_t> blocks = list.take();
      sortPositions(blocks, candidatesOf(token));
      token.keys.reserve(indexer_.width());
      for (const int32_t block : blocks) {
        for (int i = 0; i < size; ++i) token.keys.push_back(block * size + i);
      }
      rest = candidatesOf(token) * size;
    }
    for (; rest <= token.position; ++rest) token.keys.push_back(rest);
  }

  const AttendCall& call_;
  const Layer& layer_;
  const Indexer& indexer_;
  std::span<Selection> tokens_;
  int pieces_ = 1;
  std::vector<Shortlist> lists_;  // by token, then piece
};

}  // namespace

void selectByIndexer(const AttendCall& call, std::span<Selection> tokens, const Workers& workers) {
  Selector(call, tokens).select(workers);
}

}  // namespace pagewise
