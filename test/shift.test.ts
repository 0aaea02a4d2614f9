import { describe, expect, test } from 'vitest';
import { expectError } from './support/errors.js';
import { relativeError, randomTokens as text } from './support/numbers.js';
import { dsa, full, PAGE_BYTES, recurrent, ropeOf, ToyModel, windowOf } from './support/toy-model.js';

const shift = { minRun: 64 };
const mla = {
  queryHeads: 2,
  kvHeads: 1,
  keyDim: 96,
  valueDim: 64,
  valueInKey: true,
  rope: { ...ropeOf(1e4), layout: 'interleaved', offset: 64 },
};

function filled(model: ToyModel, prompt: number[], options = {}) {
  const sequence = model.cache.open(prompt, options);
  model.prefill(sequence);
  return sequence;
}

// The first layer's keys depend only on token and position, so after a move they must equal a cold run's.
function expectMoved(model: ToyModel, sequence, tokens: number[], limit: number) {
  expect(sequence.length).toBe(tokens.length);
  const count = Math.min(tokens.length, model.options.layers[0].window ?? Infinity) - 1;
  const { stored } = model.cold(tokens, [], count);
  const { k, v } = sequence.read(0, tokens.length - count);
  expect(relativeError(k, stored.k)).toBeLessThan(limit);
  expect(relativeError(v, stored.v)).toBeLessThan(limit);
  model.cache.audit();
}

// The limits are two roundings to the key type, and one in the cold run.
describe.each([
  ['f32', { layers: [full, full], keyType: 'f32' }, 1e-6],
  [
    'windows and shared KV',
    { layers: [windowOf(32), full, { ...windowOf(32), sharesKvWith: 0, rope: undefined }] },
    6e-4,
  ],
  ['MLA', { layers: [mla, mla] }, 6e-4],
  ['q8_0', { layers: [full, full], keyType: 'q8_0', valueType: 'q5_1' }, 1.2e-2],
  ['rotated q8_0', { layers: [full, full], keyType: 'q8_0', hadamard: true }, 1.2e-2],
])('%s', (_, options, limit) => {
  const prompt = text(400, 1);

  test('sequence.shift moves later tokens down, and leaves shared pages as they were', () => {
    const model = new ToyModel(options);
    const sequence = filled(model, prompt);
    const fork = sequence.fork();
    const before = fork.read(1);
    sequence.shift(21, 103);
    expectMoved(model, sequence, prompt.toSpliced(21, 103), limit);
    expect(fork.read(1)).toEqual(before);
    expect(model.serve([...prompt, 7]).reused).toBe(400);
  });

  test.each([
    ['a deletion', prompt.toSpliced(50, 37), 312, 1],
    ['a deletion at the start', prompt.slice(9), 390, 1],
    ['an insertion', prompt.toSpliced(50, 0, ...text(21, 2)), 349, 22],
    ['a replacement', prompt.toSpliced(50, 5, ...text(5, 2)), 344, 6],
    ['two edits', prompt.toSpliced(200, 3).toSpliced(50, 1, 7, 8), 149 + 196, 3],
    ['two edits too close together', prompt.toSpliced(100, 3).toSpliced(50, 1, 7, 8), 296, 52],
  ])('open reuses past %s', (_, changed, shifted, computed) => {
    const model = new ToyModel(options);
    model.serve(prompt);
    const sequence = filled(model, changed, { shift });
    expect(sequence.reuse.shifted).toBe(shifted);
    expect(model.cache.stats()).toMatchObject({ shiftedTokens: shifted, computedTokens: 400 + computed });
    expectMoved(model, sequence, changed, limit);
  });
});

test('what follows a shift is cached, but only for requests that ask for shifting', () => {
  const model = new ToyModel({ layers: [full, full] });
  const changed = text(400, 1).toSpliced(50, 37);
  model.serve(text(400, 1));
  model.serve(changed, { shift }, text(10, 2));
  const next = [...changed, ...text(10, 2), 7];
  const { liveBytes, cachedBytes } = model.cache.stats();
  const sequence = model.cache.open(next, { shift });
  expect([sequence.length, sequence.reuse.reused, sequence.reuse.shifted]).toEqual([373, 50, 323]);
  expect(model.cache.stats().liveBytes + model.cache.stats().cachedBytes).toBe(liveBytes + cachedBytes);
  expect(model.serve(next)).toMatchObject({ matched: 50, reused: 50, shifted: 0 });
});

test('a sequence that fills the cache can shift, again and again', () => {
  const model = new ToyModel({ layers: [full, full], maxBytes: 20 * PAGE_BYTES, keyType: 'f16' });
  let tokens = text(160, 1);
  const sequence = filled(model, tokens);
  for (const count of [3, 80, 16]) {
    sequence.shift(4, count);
    model.append(sequence, text(count, count));
    tokens = [...tokens.toSpliced(4, count), ...text(count, count)];
    expectMoved(model, sequence, tokens, 1e-3);
  }
  sequence.fork();
  expectError(() => sequence.shift(4, 16), 'CACHE_FULL');
  expectMoved(model, sequence, tokens, 1e-3);
});

test('a shift that needs released keys is refused', () => {
  const model = new ToyModel({ layers: [full, windowOf(32)] });
  const sequence = filled(model, text(200, 1));
  expectError(() => sequence.shift(100, 90), 'WINDOW_EVICTED', /token 79 .* layer 1/);
  expect(sequence.length).toBe(200);
});

test.each([
  [[full, recurrent], /layer 1 is recurrent/],
  [[full, dsa], /layer 1 has an indexer/],
  [[full, { ...full, rope: undefined }], /layer 1 has no rope/],
])('a model that cannot shift keeps its exact prefix, and says why', (layers, reason) => {
  const model = new ToyModel({ layers });
  model.serve(text(400, 1), { checkpoints: [50] });
  const reuse = model.serve(text(400, 1).toSpliced(50, 37), { shift });
  expect(reuse).toMatchObject({ reused: 50, shifted: 0, shiftRefused: expect.stringMatching(reason) });
  expectError(() => filled(model, text(100, 1)).shift(1, 1), 'UNSUPPORTED', reason);
});

test('a run is found in whichever copy of it serves best', () => {
  const model = new ToyModel({ layers: [full, windowOf(32)] });
  const prompt = text(608, 1);
  model.serve(prompt);
  const changed = prompt.toSpliced(40, 3, 7, 8, 8, 8);
  model.serve(changed, { shift });
  // The newer copy has its windows only at the end.
  expect(model.serve(changed.toSpliced(300, 20).slice(0, 500), { shift }).computed).toBe(1);

  const plain = new ToyModel({ layers: [full] });
  plain.serve(prompt);
  plain.cache.pin(prompt);
  plain.serve(prompt.with(40, 7));
  plain.cache.clear();
  expect(plain.serve(prompt.with(40, 8), { shift }).computed).toBe(2);
});

test('a miss in or before shifted tokens does not read as a hit', () => {
  const model = new ToyModel({ layers: [full] });
  const changed = text(400, 1).toSpliced(40, 3, 1, 2, 3, 4);
  model.serve(text(400, 1));
  model.serve(changed, { shift });
  const reuseOf = (prompt: number[], options = {}) => model.cache.open(prompt, options).reuse;
  expect(reuseOf([...changed, 7], { shift })).toMatchObject({ reused: 44, shifted: 357, reason: 'hit' });
  expect(reuseOf([...changed.slice(0, 200), 7, 8], { shift })).toMatchObject({
    shifted: 156,
    reason: 'diverged',
  });
  expect(reuseOf(changed)).toMatchObject({ reused: 44, reason: 'diverged' });
});
