import { describe, expect, test } from 'vitest';
import { expectError } from './support/errors.js';
import { randomTokens as text } from './support/numbers.js';
import { full, PAGE_BYTES, recurrent, ToyModel, windowOf } from './support/toy-model.js';

const LAYOUTS = { full: [full, full], window: [windowOf(32), full], recurrent: [full, recurrent, full] };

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
