import { describe, expect, test } from 'vitest';
import { estimateBytes, KvCache } from '../lib/index.js';
import { expectError } from './support/errors.js';
import { randomTokens as text } from './support/numbers.js';
import { full, LAYOUTS, PAGE_BYTES, ToyModel, windowOf } from './support/toy-model.js';

describe.each(Object.entries(LAYOUTS))('%s layers', (_, layers) => {
  const modelOf = (pages: number) => new ToyModel({ layers, maxBytes: pages * PAGE_BYTES });
  const flood = (model: ToyModel, count: number, seed: number, prefix = []) => {
    for (let i = 0; i < count; i++) model.serve([...prefix, ...text(100, seed + i)]);
  };

  test('one-off requests do not push out a conversation, even if they share its system prompt', () => {
    const model = modelOf(100);
    model.serve(text(200, 1));
    for (let turn = 1; turn <= 4; turn++) {
      expect(model.serve(text(200 + 50 * turn, 1)).reused).toBe(150 + 50 * turn);
      flood(model, 12, 100 * turn, turn % 2 ? [] : text(64, 1));
    }
    expect(model.cache.stats().evictedBytes).toBeGreaterThan(100 * PAGE_BYTES);
  });

  test("yesterday's conversations give way to today's", () => {
    const model = modelOf(100);
    for (const seed of [1, 2, 3]) for (const length of [150, 200, 250]) model.serve(text(length, seed));
    const reused = [200, 230, 260, 290].map((length, turn) => {
      flood(model, 6, 100 * (turn + 1));
      return model.serve(text(length, 4)).reused;
    });
    expect(reused.slice(2)).toEqual([230, 260]);
  });

  test('a miss says that its prompt was evicted', () => {
    const model = modelOf(40);
    model.serve(text(100, 1));
    flood(model, 8, 100);
    expect(model.serve(text(100, 1))).toMatchObject({ reused: 0, reason: 'evicted' });
    expect(model.serve(text(100, 2)).reason).toBe('cold');
  });

  test('a pinned prefix outlives floods and clear, until it is closed', () => {
    const model = modelOf(60);
    model.serve(text(100, 1));
    const pin = model.cache.pin(text(100, 1));
    expect(pin.length).toBe(100);
    for (let seed = 10; seed < 16; seed++) for (const length of [150, 200]) model.serve(text(length, seed));
    model.cache.clear();
    expect(model.serve(text(120, 1)).reused).toBe(100);
    pin.close();
    model.cache.clear();
    expect(model.cache.stats()).toMatchObject({ liveBytes: 0, cachedBytes: 0 });
  });
});

test("a window's old pages go before anything else", () => {
  const model = new ToyModel({ layers: LAYOUTS.window, maxBytes: 50 * PAGE_BYTES });
  model.serve(text(320, 1), { checkpoints: [100] });
  model.serve(text(160, 2));
  const probe = (at: number) => model.cache.open([...text(at, 1), 7]).reuse;
  expect(probe(320)).toMatchObject({ reused: 320 });
  expect(probe(100)).toMatchObject({ reused: 100 });
  expect(probe(150)).toMatchObject({ matched: 150, reused: 112, reason: 'window-evicted', layer: 0 });
});

test('a full cache refuses a step, changes nothing, and still opens prompts', () => {
  const model = new ToyModel({ layers: [full], maxBytes: 4 * PAGE_BYTES });
  const sequence = model.cache.open(text(64, 1));
  model.prefill(sequence);
  const before = model.cache.stats();
  expect(model.cache.fits([{ sequence, tokens: [1] }])).toBe(false);
  expectError(
    () => model.cache.begin([{ sequence, tokens: [1] }]),
    'CACHE_FULL',
    /needs 2048 more bytes.*8192/,
  );
  expect(model.cache.stats()).toEqual(before);
  expect(model.cache.open(text(64, 1)).length).toBe(63);
});

test('a prompt that fills the cache can be repeated, although its last page cannot be copied', () => {
  const model = new ToyModel({ layers: [full, full], maxBytes: 8 * PAGE_BYTES });
  model.serve(text(64, 1));
  expect(model.serve(text(64, 1)).reused).toBe(63);
  expect(model.serve(text(64, 1)).reused).toBe(63);
});

test('sequences that compute the same prompt side by side end up on the same pages', () => {
  const model = new ToyModel({ layers: [full] });
  const sequences = [1, 2, 3].map(() => model.cache.open(text(64, 1)));
  for (const sequence of sequences) model.prefill(sequence);
  expect(model.cache.stats()).toMatchObject({ liveBytes: 4 * PAGE_BYTES, cachedBytes: 0 });
});

/** Stores without attending, for prompts that are too long to check against a cold run. */
function store(cache: KvCache, layers, prompt: number[]) {
  const sequence = cache.open(prompt);
  for (let tokens = sequence.nextChunk(512); tokens.length > 0; tokens = sequence.nextChunk(512)) {
    const step = cache.begin([{ sequence, tokens }]);
    const zeros = new Float32Array(tokens.length * 32);
    for (const [index, layer] of layers.entries()) {
      if (layer.stateBytes) step.state(index, 0);
      else step.store(index, { k: zeros, v: zeros });
    }
    step.commit();
  }
  sequence.close();
}

test.each([
  [[full, windowOf(512), windowOf(512)]],
  [[full, { stateBytes: 40_000 }]],
  [[full, { stateBytes: 100_000 }]],
])('a large request shortens a conversation, and does not make all of it useless: %#', (layers) => {
  const cache = new KvCache({ layers, maxBytes: Math.round(1.15 * estimateBytes({ layers }, 20_000)) });
  for (const prompt of [text(19_000, 1), text(20_000, 1), text(6000, 2)]) store(cache, layers, prompt);
  expect(cache.open(text(20_001, 1)).reuse.reused).toBeGreaterThan(6000);
});

test.each([
  [8, 40_000],
  [6, 32_000],
])('with room for %i states, those of %i tokens stay spread out', (states, tokens) => {
  const layers = [full, { stateBytes: 2 ** 22 }];
  const cache = new KvCache({ layers, maxBytes: (tokens / 16 + 8) * PAGE_BYTES + states * 2 ** 22 });
  const prompt = text(tokens, 1);
  store(cache, layers, prompt);
  // Two states are at the end.
  for (let at = 1000; at < tokens; at += 1000) {
    expect(at - cache.open(prompt.slice(0, at)).length).toBeLessThan((2 * tokens) / (states - 1));
  }
});

test('requests that share only a header are one-off, and a long turn after a short one is not', () => {
  const cache = new KvCache({ layers: [full], maxBytes: 200 * PAGE_BYTES });
  for (const length of [600, 601, 2000]) store(cache, [full], text(length, 1));
  for (let i = 0; i < 24; i++) store(cache, [full], [...text(32, 200 + (i % 3)), ...text(1000, 100 + i)]);
  expect(cache.open(text(2001, 1)).reuse.reused).toBe(2000);
});
