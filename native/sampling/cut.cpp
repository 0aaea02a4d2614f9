#include "sampling/cut.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "sampling/blocks.h"

namespace pagewise::sampling {
namespace {

constexpr int kSamples = 256;
// A round keeps the tokens between two samples that are at most this far apart.
constexpr int kBracket = 16;
// What is left is sorted once it is this small. The limit on rounds bounds the time if samples mislead.
constexpr size_t kSortedTokens = 512;
constexpr int kMaxRounds = 4;

struct Entry {
  float logit;
  float weight;
};

void sortByLogit(std::span<Entry> entries) {
  std::sort(entries.begin(), entries.end(), [](Entry a, Entry b) { return a.logit < b.logit; });
}

// Whole blocks of tokens.
struct Entries {
  std::span<const float> logits;
  const float* weights;  // null if each is 1

  const float* weightsFrom(size_t token) const {
    static constexpr auto kOnes = [] {
      std::array<float, kBlockTokens> ones{};
      ones.fill(1);
      return ones;
    }();
    return weights == nullptr ? kOnes.data() : weights + token;
  }

  double weightUpTo(float limit) const {
    double sum = 0;
    for (size_t first = 0; first < logits.size(); first += kBlockTokens)
      sum +=
          weightInBlock(&logits[first], weightsFrom(first), [&](Floats values) { return values <= limit; });
    return sum;
  }

  template <class TokenAt>
  std::vector<Entry> sorted(size_t count, TokenAt tokenAt) const {
    std::vector<Entry> entries(count);
    for (size_t i = 0; i < count; ++i) entries[i] = {logits[tokenAt(i)], *weightsFrom(tokenAt(i))};
    sortByLogit(entries);
    return entries;
  }

  // Steps of the golden ratio cover any length evenly, and follow no pattern that a mask would have.
  std::vector<Entry> sortedSample() const {
    constexpr uint32_t kGoldenRatio = 0x9E3779B9;
    return sorted(kSamples, [&](uint32_t i) { return uint64_t{i * kGoldenRatio} * logits.size() >> 32; });
  }
};

// All tokens under `logit` are dropped, and `ties` of those that equal it.
struct Cut {
  float logit;
  size_t ties;
};

// Two places in a sample. All tokens up to the logit at `low` are dropped, and not all up to the one at
// `high`.
struct Bracket {
  int low = -1;
  int high = kSamples;
  double dropped = 0;  // the weight up to `low`
};

// Guesses from the sample where the budget runs out, and weighs all tokens up to there. Each further guess
// starts from the last, and aims ever further past the budget, so that two are usually enough.
Bracket findBracket(const Entries& entries, std::span<const Entry> sample, double budget) {
  const double tokensPerSample = static_cast<double>(entries.logits.size()) / kSamples;
  Bracket bracket;
  auto& [low, high, dropped] = bracket;
  double weight = 0;
  for (int past = 0; high - low > kBracket; past = 2 * past + 2) {
    const int step = weight <= budget ? 1 : -1;
    int guess = step > 0 ? low + 1 : high - 1;
    for (double left = std::abs(budget - weight); guess > low && guess < high; guess += step)
      if ((left -= tokensPerSample * sample[guess].weight) < 0) break;
    guess = std::clamp(guess + step * past, low + 1, high - 1);
    const float logit = sample[guess].logit;
    weight = entries.weightUpTo(logit);
    if (weight <= budget) {
      dropped = weight;
      for (low = guess; low + 1 < high && sample[low + 1].logit == logit;) ++low;
    } else {
      for (high = guess; high - 1 > low && sample[high - 1].logit == logit;) --high;
    }
  }
  return bracket;
}

// Each round keeps only the tokens strictly between a logit that is dropped and one that is not. So ties are
// never copied, and a sample decides only the time.
Cut findCut(Entries entries, double budget) {
  const auto tokens = static_cast<double>(entries.logits.size());
  Entry kept{kInfinity, 1};
  std::vector<float> logits, weights;
  for (int round = 0; round < kMaxRounds && entries.logits.size() > kSortedTokens; ++round) {
    const std::vector<Entry> sample = entries.sortedSample();
    const auto [low, high, dropped] = findBracket(entries, sample, budget);
    budget -= dropped;
    if (high < kSamples) kept = sample[high];

    // Nothing is at most NaN, so without a lower bound even -infinity stays.
    const float floor = low < 0 ? kNan : sample[low].logit;
    const auto isBetween = [floor, ceiling = kept.logit](Floats values) {
      return ~(values <= floor) & (values < ceiling);
    };
    std::vector<float> nextLogits, nextWeights;
    size_t count = 0;
    for (size_t first = 0; first < entries.logits.size(); first += kBlockTokens) {
      if (count + kBlockTokens > nextLogits.size()) {
        nextLogits.resize(2 * nextLogits.size() + kSortedTokens, -kInfinity);
        nextWeights.resize(nextLogits.size(), 0);
      }
      const float *logitsOfBlock = &entries.logits[first], *weightsOfBlock = entries.weightsFrom(first);
      for (uint64_t bits = whereInBlock(logitsOfBlock, isBetween); bits != 0; bits &= bits - 1, ++count) {
        nextLogits[count] = logitsOfBlock[std::countr_zero(bits)];
        nextWeights[count] = weightsOfBlock[std::countr_zero(bits)];
      }
    }
    logits = std::move(nextLogits);
    weights = std::move(nextWeights);
    logits.resize(blocksFor(count) * kBlockTokens);
    entries = {logits, weights.data()};
  }

  Cut cut{-kInfinity, 0};
  for (const auto [logit, weight] : entries.sorted(entries.logits.size(), std::identity())) {
    if (logit != cut.logit) cut = {logit, 0};
    if (weight > budget) return cut;
    budget -= weight;
    ++cut.ties;
  }
  // Every token under `kept` is dropped. Its weight can be 0 only through rounding in the sums.
  return {kept.logit, static_cast<size_t>(kept.weight > 0 ? std::min(budget / kept.weight, tokens) : 0)};
}

// Works from the last token back: a whole block at once, until the last tie to drop may be in it.
float dropTies(Cut cut, std::span<float> logits) {
  if (cut.logit == -kInfinity) return cut.logit;
  const auto isTie = [&](Floats values) { return values == cut.logit; };
  for (size_t end = logits.size(); end > 0 && cut.ties > 0; end -= kBlockTokens) {
    float* block = &logits[end - kBlockTokens];
    if (cut.ties < kBlockTokens) {
      for (uint64_t bits = whereInBlock(block, isTie); bits != 0 && cut.ties > 0;
           bits ^= std::bit_floor(bits)) {
        block[std::bit_width(bits) - 1] = -kInfinity;
        --cut.ties;
      }
      continue;
    }
    Ints counts{};
#pragma GCC unroll 16
    for (size_t at = 0; at < kBlockTokens; at += kLanes) {
      const Floats values = load(block + at);
      counts -= isTie(values);
      store(block + at, isTie(values) ? splat(-kInfinity) : values);
    }
    cut.ties -= foldLanes(counts, std::plus());
  }
  return cut.logit;
}

}  // namespace

float cutByCount(std::span<float> logits, size_t count) {
  if (count >= logits.size()) return -kInfinity;
  return dropTies(findCut({logits, nullptr}, static_cast<double>(logits.size() - count)), logits);
}

float cutByWeight(std::span<float> logits, const float* weights, double budget) {
  return dropTies(findCut({logits, weights}, budget), logits);
}

}  // namespace pagewise::sampling
