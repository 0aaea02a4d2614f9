// The gated delta rule. A row of the state depends on no other row, and a token's arithmetic is the same
// however many tokens there are.
#pragma once

#include "cpu/kernel/register_tile.h"

namespace pagewise::cpu::PAGEWISE_TARGET {

// kMaxLanes rows take one token, four at a time. All their sums come first, so that no update waits for a
// reduction. `keyTimesQuery` gives the output without another pass over the new rows.
PAGEWISE_INLINE void advanceRows(const float* from, float* to, int dim, const DeltaToken& token, int first,
                                 float keyTimesQuery) {
  const float* const key = token.key;
  const float* const query = token.query;
  float sums[2][kMaxLanes + kLanes];
  for (int row = 0; row < kMaxLanes; row += 4) {
    Floats byKey[4] = {};
    Floats byQuery[4] = {};
    for (int column = 0; column < dim; column += kLanes) {
      PAGEWISE_UNROLL
      for (int i = 0; i < 4; ++i) {
        Floats state = loadFloats(from + (row + i) * dim + column);
        asm("" : "+v"(state));  // or GCC loads it twice
        byKey[i] = mulAdd(state, loadFloats(key + column), byKey[i]);
        byQuery[i] = mulAdd(state, loadFloats(query + column), byQuery[i]);
      }
    }
    store(sums[0] + row, reduceFour<add>(byKey));
    store(sums[1] + row, reduceFour<add>(byQuery));
  }
  const Floats decay = splat(token.decay);
  for (int row = 0; row < kMaxLanes; row += 4) {
    Floats changes[4];
    PAGEWISE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float change = (token.value[first + row + i] - token.decay * sums[0][row + i]) * token.rate;
      token.output[first + row + i] = (token.decay * sums[1][row + i] + change * keyTimesQuery) * token.scale;
      changes[i] = splat(change);
    }
    for (int column = 0; column < dim; column += kLanes) {
      const Floats keys = loadFloats(key + column);
      PAGEWISE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int at = (row + i) * dim + column;
        store(to + at, mulAdd(changes[i], keys, mul(loadFloats(from + at), decay)));
      }
    }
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
  for (int row = 0; row < dim; row += kMaxLanes) {
    for (int i = 0; i < count; ++i)
      advanceRows((i == 0 ? previous : next) + row * dim, next + row * dim, dim, tokens[i], row,
                  keysTimesQueries[i]);
  }
}

}  // namespace pagewise::cpu::PAGEWISE_TARGET
