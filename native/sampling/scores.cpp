#include "sampling/scores.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "error.h"
#include "sampling/blocks.h"
#include "sampling/cut.h"

namespace pagewise::sampling {
namespace {

// Up to this top-k, a draw works on a list of those tokens.
constexpr size_t kMaxListedTokens = 256;

// Replaces the logits of a block's tokens in the set, or with `kIsInSet` false those of the others.
template <bool kIsInSet, class Change>
void changeBlock(float* logits, TokenSet set, size_t firstToken, Change change) {
  for (size_t first = 0; first < kBlockTokens; first += kWordTokens) {
    const size_t index = (firstToken + first) / kWordTokens;
    const int word = (index < set.size() ? set[index] : 0) ^ (kIsInSet ? 0 : -1);
    if (word == 0) continue;
#pragma GCC unroll 8
    for (size_t at = 0; at < kWordTokens; at += kLanes) {
      const Floats values = load(logits + first + at);
      store(logits + first + at, (word & bitsAt(at)) == 0 ? values : change(values));
    }
  }
}

[[gnu::always_inline]] inline float maxOfBlock(const float* logits) {
  return reduce<kBlockTokens>([&](size_t at) { return load(logits + at); },
                              [](Floats a, Floats b) { return larger(a, b); });
}

[[gnu::always_inline]] inline bool hasNan(const float* block) {
  return reduce<kBlockTokens>([&](size_t at) { return load(block + at) != load(block + at); },
                              std::bit_or()) != 0;
}

// A token's weight is exp((logit - top) / temperature), or 0 if that is under about 2^-126 or its logit is
// under `floor`.
class Weigher {
 public:
  Weigher(float top, double temperature, float floor)
      : top_(top),
        floor_(floor),
        scale_(static_cast<float>(
            std::min<double>(std::numbers::log2e / temperature, std::numeric_limits<float>::max()))),
        lowest_(-kExponentBias / scale_) {}

  // Writes a block's weights, and returns their sum. Two short loops let the CPU overlap more iterations than
  // one.
  [[gnu::always_inline]] float operator()(const float* logits, float* weights) const {
    Floats fractions[kBlockTokens / kLanes], powers[kBlockTokens / kLanes], sums{};
#pragma GCC unroll 4
    for (size_t i = 0; i < kBlockTokens / kLanes; ++i) {
      const Floats values = load(logits + i * kLanes);
      const Floats exponent = larger(values - top_, splat(lowest_)) * scale_;
      const Floats rounded = exponent + kRounder;
      fractions[i] = exponent - (rounded - kRounder);
      powers[i] = keepIf(values >= floor_, Floats(Words(rounded) << kMantissaBits));
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kBlockTokens / kLanes; ++i) {
      const Floats weight = exp2Near0(fractions[i]) * powers[i];
      store(weights + i * kLanes, weight);
      sums += weight;
    }
    return foldLanes(sums, std::plus());
  }

 private:
  static constexpr int kExponentBias = 127;
  static constexpr int kMantissaBits = 23;
  // Adding it rounds to an integer, and leaves that in the lowest bits as a float's exponent.
  static constexpr float kRounder = 0x1.8p23f + kExponentBias;

  // A minimax fit from -0.5 to 0.5 that is exact at 0. Its relative error is 1e-7, before rounding.
  static Floats exp2Near0(Floats x) {
    const Floats square = x * x;
    return (1 + 0.693146978f * x) +
           square * ((0.24022243f + 0.0555073341f * x) + square * (0.00967145444f + 0.001326465f * x));
  }

  float top_, floor_, scale_, lowest_;
};

void keepLikeliest(std::vector<Scored>& list, size_t count) {
  const auto end = list.begin() + static_cast<ptrdiff_t>(std::min(count, list.size()));
  std::partial_sort(list.begin(), end, list.end(), [](Scored a, Scored b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
  });
  list.erase(end, list.end());
}

// The index at which the running sum passes `left`, which is reduced by what came before. If rounding lets
// the sum fall short, that is the last weight over 0.
size_t indexAt(std::span<const float> weights, double& left) {
  size_t found = 0;
  for (size_t at = 0; at < weights.size(); ++at) {
    if (weights[at] == 0) continue;
    found = at;
    if (left < weights[at]) return found;
    left -= weights[at];
  }
  left = kInfinity;
  return found;
}

// The smallest logit that is no more than `gap` under `top`.
float floorUnder(float top, double gap) {
  const double floor = std::max<double>(top - gap, std::numeric_limits<float>::lowest());
  const auto rounded = static_cast<float>(floor);
  return rounded < floor ? std::nextafter(rounded, kInfinity) : rounded;
}

}  // namespace

Scored Scores::assign(std::span<const float> logits, const Penalties& penalties) {
  const auto& [repeated, repetition, offsets] = penalties;
  if (logits.empty() || (!offsets.empty() && offsets.size() != logits.size()))
    fail(ErrorCode::kRange, "the addon was given no logits, or offsets of another length");
  hasTokens_ = false;
  maxima_.resize(blocksFor(logits.size()));
  logits_.resize(maxima_.size() * kBlockTokens);
  const auto penalise = [up = splat(repetition), down = splat(1 / repetition)](Floats values) {
    return values * (values > 0 ? down : up);
  };
  for (size_t first = 0; first < logits.size(); first += kBlockTokens) {
    float* block = &logits_[first];
    const size_t count = std::min(kBlockTokens, logits.size() - first);
    if (count == kBlockTokens) {
      std::memcpy(block, &logits[first], kBlockTokens * sizeof(float));
    } else {
      std::fill(std::copy_n(&logits[first], count, block), block + kBlockTokens, -kInfinity);
    }
    if (!repeated.empty()) changeBlock<true>(block, repeated, first, penalise);
    if (!offsets.empty()) {
      size_t at = 0;
      for (; at + kLanes <= count; at += kLanes)
        store(block + at, load(block + at) + load(&offsets[first + at]));
      for (; at < count; ++at) block[at] += offsets[first + at];
    }
    maxima_[first / kBlockTokens] = hasNan(block) ? kNan : maxOfBlock(block);
  }
  return findTop();
}

Scored Scores::keepOnly(TokenSet allowed) {
  checkTop();
  for (size_t first = 0; first < logits_.size(); first += kBlockTokens) {
    changeBlock<false>(&logits_[first], allowed, first, [](Floats /*values*/) { return splat(-kInfinity); });
    maxima_[first / kBlockTokens] = maxOfBlock(&logits_[first]);
  }
  return findTop();
}

// The likeliest `count` tokens are all in the `count` blocks that have the largest maxima.
std::vector<Scored> Scores::likeliest(size_t count) const {
  checkTop();
  if (count == 0) return {};
  std::vector<Scored> blocks(maxima_.size()), tokens;
  for (size_t block = 0; block < maxima_.size(); ++block)
    blocks[block] = {static_cast<int>(block * kBlockTokens), maxima_[block]};
  keepLikeliest(blocks, count);
  const float floor = std::max(blocks.size() == count ? blocks.back().logit : -kInfinity,
                               std::numeric_limits<float>::lowest());
  for (const Scored& block : blocks) {
    uint64_t bits = whereInBlock(&logits_[block.token], [&](Floats values) { return values >= floor; });
    for (; bits != 0; bits &= bits - 1) {
      const int token = block.token + std::countr_zero(bits);
      tokens.push_back({token, logits_[token]});
    }
  }
  keepLikeliest(tokens, count);
  return tokens;
}

double Scores::totalWeight() const {
  checkTop();
  const Weigher weigh(top_.logit, 1, -kInfinity);
  float weights[kBlockTokens];
  double total = 0;
  for (size_t first = 0; first < logits_.size(); first += kBlockTokens)
    total += weigh(&logits_[first], weights);
  return total;
}

int Scores::draw(const Filters& filters, double point) {
  checkTop();
  if (filters.topK == 0 || filters.topK > kMaxListedTokens) return drawAmongAll(filters, point);
  std::vector<Scored> list = likeliest(filters.topK);
  std::sort(list.begin(), list.end(), [](Scored a, Scored b) { return a.token < b.token; });
  std::vector<float> logits(list.size());
  for (size_t at = 0; at < list.size(); ++at) logits[at] = list[at].logit;
  Scores listed;
  listed.assign(logits, {});
  return list[listed.drawAmongAll(filters, point)].token;
}

// Each filter raises a floor, the smallest logit that may be drawn.
int Scores::drawAmongAll(const Filters& filters, double point) {
  hasTokens_ = false;
  weights_.resize(logits_.size());
  std::vector<float> sums(maxima_.size());
  const auto total = [&] { return std::accumulate(sums.begin(), sums.end(), 0.0); };
  const float minPFloor = floorUnder(top_.logit, -filters.logMinP * filters.temperature);

  float floor = filters.topK == 0 ? -kInfinity : cutByCount(logits_, filters.topK);
  // Top-p is a share of the top k, which includes tokens that min-p drops.
  if (filters.topP == 1) floor = std::max(floor, minPFloor);
  const Weigher weigh(top_.logit, filters.temperature, floor);
  for (size_t block = 0; block < sums.size(); ++block)
    sums[block] = weigh(&logits_[block * kBlockTokens], &weights_[block * kBlockTokens]);

  if (filters.topP < 1) {
    // The likeliest token weighs 1, so asking for half of that keeps it whatever the rounding.
    const double whole = total(), budget = whole - std::max(filters.topP * whole, 0.5);
    floor = std::max(cutByWeight(logits_, weights_.data(), budget), minPFloor);
    for (size_t block = 0; block < sums.size(); ++block) {
      sums[block] = weightInBlock(&logits_[block * kBlockTokens], &weights_[block * kBlockTokens],
                                  [&](Floats values) { return values >= floor; });
    }
  }

  double left = point * total();
  const size_t first = indexAt(sums, left) * kBlockTokens;
  for (size_t token = first; token < first + kBlockTokens; ++token)
    if (logits_[token] < floor) weights_[token] = 0;
  return static_cast<int>(first + indexAt({&weights_[first], kBlockTokens}, left));
}

Scored Scores::findTop() {
  const auto topOf = [](std::span<const float> values) {
    size_t top = 0;
    float largest = -kInfinity;
    for (size_t at = 0; at < values.size(); ++at) {
      if (values[at] <= largest) continue;
      top = at;
      largest = values[at];
      if (std::isnan(largest)) break;
    }
    return top;
  };
  const size_t first = topOf(maxima_) * kBlockTokens;
  const size_t token = first + topOf({&logits_[first], kBlockTokens});
  top_ = {static_cast<int>(token), logits_[token]};
  hasTokens_ = std::isfinite(top_.logit);
  return top_;
}

void Scores::checkTop() const {
  if (!hasTokens_) fail(ErrorCode::kRange, "the addon was asked to sample without finite logits");
}

}  // namespace pagewise::sampling
