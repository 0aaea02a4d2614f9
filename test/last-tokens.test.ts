import { expect, test } from 'vitest';
import { KvCache } from '../lib/index.js';
import { expectError } from './support/errors.js';
import { concat, expectSameBits, relativeError, sliceTokens } from './support/numbers.js';
import { gather, ids, tensorsOf } from './support/one-layer.js';
import { referenceAttention } from './support/reference.js';
import { dsa, full, qsa } from './support/toy-model.js';

const COUNTS = [70, 1, 33, 20];
const STARTS = [0, 70, 71, 104];
const TOKENS = 124;

function begin(layers) {
  const cache = new KvCache({ layers, keyType: 'f32', valueType: 'f32' });
  const sequences = COUNTS.map((count) => cache.open(ids(count)));
  const step = cache.begin(sequences.map((sequence, row) => ({ sequence, tokens: ids(COUNTS[row]) })));
  return { cache, sequences, step };
}

const rangesOf = (lastTokens: number[]) =>
  lastTokens.map((last, row) => [STARTS[row] + COUNTS[row] - last, STARTS[row] + COUNTS[row]]);

function inputFor(tensors, lastTokens: number[]) {
  const { q, index } = gather(tensors, TOKENS, rangesOf(lastTokens));
  return { ...tensors, q, index: index && { ...index, k: tensors.index.k }, lastTokens };
}

test.each(
  Object.entries({
    full,
    window: { ...full, window: 9 },
    chunks: { ...full, attentionChunk: 24 },
    MLA: { ...full, keyDim: 64, valueDim: 32, valueInKey: true },
    dsa,
    qsa,
  }),
)('%s: the last tokens get the bits that they have among all, and all are stored', async (_, layer) => {
  const tensors = tensorsOf(layer, TOKENS);
  const whole = begin([layer]);
  const all = whole.step.attendSync(0, tensors);
  whole.step.commit();
  for (const lastTokens of [[1, 1, 1, 1], [0, 1, 17, 0], [0, 0, 0, 0], COUNTS]) {
    for (const call of ['attend', 'attendSync']) {
      const { cache, sequences, step } = begin([layer]);
      const out = await step[call](0, inputFor(tensors, lastTokens));
      expectSameBits(out, gather(all, TOKENS, rangesOf(lastTokens)));
      step.commit();
      cache.audit();
      for (const [row, sequence] of sequences.entries()) {
        const start = Math.max(0, COUNTS[row] - 8);
        expect(sequence.read(0, start)).toEqual(whole.sequences[row].read(0, start));
      }
    }
  }
});

test('a layer that shares KV matches float64 for the last tokens', () => {
  const tensors = tensorsOf(full, TOKENS);
  const lastTokens = [3, 0, 1, 20];
  const { step } = begin([full, { ...full, sharesKvWith: 0 }]);
  step.store(0, { k: tensors.k, v: tensors.v });
  const expected = rangesOf(lastTokens).map(([start, end], row) => {
    const { k, v } = gather(tensors, TOKENS, [[STARTS[row], end]]);
    return referenceAttention({ ...full, q: sliceTokens(tensors.q, TOKENS, start, end), k, v });
  });
  const out = step.attendSync(1, { q: inputFor(tensors, lastTokens).q, lastTokens });
  expect(relativeError(out, concat(expected))).toBeLessThan(1e-6);
});

test('a selection has a row for each token that attends', () => {
  const layer = { ...full, sparse: true };
  const tensors = tensorsOf(layer, TOKENS);
  const none = { ...inputFor(tensors, [0, 0, 0, 0]), selected: new Int32Array(0) };
  expect(begin([layer]).step.attendSync(0, none)).toHaveLength(0);
  const one = { ...inputFor(tensors, [0, 0, 1, 0]), selected: Int32Array.of(32) };
  const value = sliceTokens(tensors.v, TOKENS, 103, 104);
  expectSameBits(begin([layer]).step.attendSync(0, one), concat([value, value]));
});

test.each([
  [[1, 1, 1], RangeError, /lastTokens must have one count per row \(4\), got 3/],
  [[1, 2, 1, 1], RangeError, /lastTokens\[1\] must be from 0 to 1, got 2/],
  [[1, 1, -1, 1], RangeError, /lastTokens\[2\] must be an integer/],
  [1, TypeError, /lastTokens must be an array/],
  [[1, 1, 1, 1], RangeError, /q must have length 256 \(4 tokens/],
])('lastTokens of %j is refused with all the queries', (lastTokens, kind, message) => {
  const { step } = begin([full]);
  expectError(() => step.attendSync(0, { ...tensorsOf(full, TOKENS), lastTokens }), kind, message);
});
