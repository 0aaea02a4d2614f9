// A working copy of one position's logits, from which a token is drawn.
#pragma once

#include <span>
#include <vector>

namespace pagewise::sampling {

// Token `t` is bit `t % 32` of word `t / 32`. Tokens past its end are not in it.
using TokenSet = std::span<const int>;

struct Penalties {
  TokenSet repeated;
  float repetition = 1;
  std::span<const float> offsets;  // added after that: none, or one for each token
};

struct Filters {
  double temperature;  // over 0
  size_t topK;         // 0 for no limit
  double topP;
  double logMinP;  // the caller takes the logarithm, since C libraries round it differently
};

struct Scored {
  int token;
  float logit;
};

// Among equal logits, the first token counts as the likeliest.
class Scores {
 public:
  // Returns the first token whose logit is NaN, or else the likeliest. If that logit is not finite, the calls
  // below throw.
  Scored assign(std::span<const float> logits, const Penalties& penalties);

  // Sets the other tokens' logits to -infinity, and returns the likeliest that is left.
  Scored keepOnly(TokenSet allowed);

  // Up to `count` tokens, the likeliest first. None has a logit of -infinity.
  std::vector<Scored> likeliest(size_t count) const;

  // The sum of exp(logit - the largest logit).
  double totalWeight() const;

  // Lays the tokens that pass the filters side by side from 0 to 1 in their own order, each as wide as its
  // probability, and returns the one at `point`. The logits are used up.
  int draw(const Filters& filters, double point);

 private:
  int drawAmongAll(const Filters& filters, double point);
  Scored findTop();
  void checkTop() const;

  std::vector<float> logits_;  // filled up to whole blocks with -infinity
  std::vector<float> maxima_;  // of each block
  std::vector<float> weights_;
  Scored top_{0, 0};
  bool hasTokens_ = false;
};

}  // namespace pagewise::sampling
