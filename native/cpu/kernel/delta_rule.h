// The gated delta rule. A row of the state depends on no other row, and a token's arithmetic is the same
// however many tokens there are.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// Four rows take one token. `keyTimesQuery` gives the output without another pass over the new rows.
PAGEWISE_INLINE void advanceRows(const float* from, float* to, int dim, const DeltaToken& token, int row,
                                 float keyTimesQuery) {
  Floats byKey[4] = {};
  Floats byQuery[4] = {};
  for (int column = 0; column < dim; column += kLanes) {
    PAGEWISE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Floats state = loadFloats(from + i * dim + column);
      byKey[i] = mulAdd(state, loadFloats(token.key + column), byKey[i]);
      byQuery[i] = mulAdd(state, loadFloats(token.query + column), byQuery[i]);
    }
  }
  float sums[2][kLanes];
  store(sums[0], reduceFour<add>(byKey));
  store(sums[1], reduceFour<add>(byQuery));
  Floats changes[4];
  for (int i = 0; i < 4; ++i) {
    const float change = (token.value[row + i] - token.decay * sums[0][i]) * token.rate;
    token.output[row + i] = (token.decay * sums[1][i] + change * keyTimesQuery) * token.scale;
    changes[i] = splat(change);
  }
  const Floats decay = splat(token.decay);
  for (int column = 0; column < dim; column += kLanes) {
    const Floats key = loadFloats(token.key + column);
    PAGEWISE_UNROLL
    for (int i = 0; i < 4; ++i)
      store(to + i * dim + column, mulAdd(changes[i], key, mul(loadFloats(from + i * dim + column), decay)));
  }
}

inline void deltaRule(const float* previous, float* next, int dim, const DeltaToken* tokens, int count) {
  float keysTimesQueries[kDeltaTokens];
  for (int i = 0; i < count; ++i) {
    Floats sum = splat(0);
    for (int column = 0; column < dim; column += kLanes)
      sum = mulAdd(loadFloats(tokens[i].key + column), loadFloats(tokens[i].query + column), sum);
    keysTimesQueries[i] = sumOf(sum);
  }
  for (int row = 0; row < dim; row += 4) {
    for (int i = 0; i < count; ++i)
      advanceRows((i == 0 ? previous : next) + row * dim, next + row * dim, dim, tokens[i], row,
                  keysTimesQueries[i]);
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
