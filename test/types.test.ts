import { expect, test } from 'vitest';
import { attentionSync, estimateBytes, KvCache } from '../lib/index.js';
import { expectError } from './support/errors.js';
import { normals, randomTokens, relativeError } from './support/numbers.js';
import { referenceAttention } from './support/reference.js';
import { full, PAGE_BYTES, recurrent, ToyModel, windowOf } from './support/toy-model.js';

const bytesOf = (options) => new KvCache(options).explain().map(({ bytesPerToken }) => bytesPerToken);

test("a layer's own types come before the edges', and those before the cache's", () => {
  const layers = [
    recurrent,
    full,
    full,
    full,
    { ...full, keyType: 'f32' },
    full,
    { ...full, sharesKvWith: 2 },
  ];
  const edgeLayers = { first: 1, last: 2, keyType: 'f16' };
  const [f32, f16, q4] = [128, 64, 18];
  expect(bytesOf({ layers, keyType: 'q4_0', valueType: 'q4_0', edgeLayers })).toEqual([
    0,
    f16 + q4,
    2 * q4,
    2 * q4,
    f32 + q4,
    f16 + q4,
    0,
  ]);
});

test('V in K is stored once, as the key type', () => {
  const layers = [{ queryHeads: 16, kvHeads: 1, keyDim: 576, valueDim: 512, valueInKey: true }];
  expect(bytesOf({ layers, keyType: 'q8_0', valueType: 'f32' })).toEqual([18 * 34]);
});

test('a type that does not fit a layer is refused, with the layer and the reason', () => {
  const layers = [full, { queryHeads: 1, kvHeads: 1, keyDim: 80 }];
  expectError(
    () => new KvCache({ layers, keyType: 'q8_0' }),
    'UNSUPPORTED',
    /layers\[1\].keyDim is 80.*q8_0.*32/,
  );
  expectError(
    () => new KvCache({ layers, valueType: 'q4_1' }),
    'UNSUPPORTED',
    /layers\[1\].valueDim is 80.*q4_1/,
  );
});

test.each([1, 16, 100, 333])('estimateBytes is what %i tokens need', (tokens) => {
  expect(estimateBytes({ layers: [full, full] }, tokens)).toBe(2 * Math.ceil(tokens / 16) * PAGE_BYTES);
  for (const chunk of [1, 7, 64]) {
    const options = { layers: [full, windowOf(40), recurrent], keyType: 'q8_0' as const };
    const maxBytes = estimateBytes(options, tokens, chunk);
    const model = new ToyModel({ ...options, maxBytes });
    const sequence = model.cache.open(randomTokens(tokens, 1));
    model.prefill(sequence, chunk);
    expect(sequence.length).toBe(tokens);
    // It allows for the worst place of the window and for two states, and for nothing else.
    const tight = new ToyModel({
      ...options,
      maxBytes: Math.max(1, maxBytes - recurrent.stateBytes - 2 * PAGE_BYTES),
    });
    expectError(() => tight.prefill(tight.cache.open(randomTokens(tokens, 1)), chunk), 'CACHE_FULL');
  }
});

test('llama.cpp 21385: two key channels with a bias of 500 ruin q4_0, and leave f16 usable', () => {
  const layer = { queryHeads: 4, kvHeads: 1, keyDim: 128 };
  const tensors = {
    q: normals(4 * 128, 1),
    k: normals(1024 * 128, 2).map((x, i) => (i % 64 === 3 ? x + 500 : x)),
    v: normals(1024 * 128, 3),
  };
  const wanted = referenceAttention({ ...layer, ...tensors });
  const error = (keyType) => relativeError(attentionSync({ ...layer, ...tensors, keyType }), wanted);
  expect(error('f16')).toBeLessThan(0.02);
  expect(error('q8_0')).toBeGreaterThan(0.3);
  expect(error('q4_0')).toBeGreaterThan(0.5);
});

test('the Hadamard rotation lowers the error that outlier channels cause', () => {
  const layer = { queryHeads: 4, kvHeads: 1, keyDim: 128 };
  const tensors = {
    q: normals(4 * 128, 1),
    k: normals(512 * 128, 2).map((x, i) => (i % 32 === 3 ? x + 12 : x)),
    v: normals(512 * 128, 3),
  };
  const wanted = referenceAttention({ ...layer, ...tensors });
  const error = (hadamard) =>
    relativeError(attentionSync({ ...layer, ...tensors, keyType: 'q5_0', hadamard }), wanted);
  expect(error(true)).toBeLessThan(0.8 * error(false));
});
