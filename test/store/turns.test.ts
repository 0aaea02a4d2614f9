// What a turn of a long conversation costs in calls, and what becomes of records that it takes on trust.
import { describe, expect, test } from 'vitest';
import { randomTokens as text } from '../support/numbers.js';
import { cacheOn, restorable, tiny, turnsOfTheLoop, WatchedStore } from './watched.js';

const LAYOUTS = {
  full: [tiny],
  window: [tiny, { ...tiny, window: 40 }],
  recurrent: [tiny, { stateBytes: 3000 }],
};

async function conversation(layers, length: number, options = {}, store = new WatchedStore()) {
  const { cache, computed } = cacheOn(store, layers, options);
  const prompt = text(length, 1);
  /** Resolves to the calls that saving it took. */
  const turn = async (tokens = 10) => {
    prompt.push(...text(tokens, prompt.length));
    const before = store.calls;
    computed(prompt).close();
    await cache.flush({ strict: true });
    return store.calls - before;
  };
  await turn(0);
  return { store, cache, prompt, turn };
}

/** The key of a record of full layers' tokens, some way into the conversation. */
const tokensRecord = (store: WatchedStore, index: number) =>
  [...store.records].filter(([, record]) => record.length > 8000)[index][0];

describe.each(Object.entries(LAYOUTS))('%s', (_, layers) => {
  test('a short turn costs the same after a long prompt as after one four times as long', async () => {
    const [short, long] = [await conversation(layers, 5000), await conversation(layers, 5000 + 60 * 256)];
    const calls = await long.turn();
    expect(calls).toBeLessThanOrEqual((await short.turn()) + 3);
    expect(calls).toBeLessThan(60);
    expect(await restorable(long.store, long.prompt, layers)).toBe(long.prompt.length);
  });

  test('a store that has lost everything has it all again after one turn', async () => {
    const { store, prompt, turn } = await conversation(layers, 10_000);
    store.records.clear();
    await turn();
    expect(await restorable(store, prompt, layers)).toBe(prompt.length);
  });
});

test('windows that have left the cache cost a turn nothing', async () => {
  const layers = LAYOUTS.window;
  const { cache, turn } = await conversation(layers, 30_000, { maxBytes: 1_100_000 });
  expect(cache.stats().evictedBytes).toBeGreaterThan(500_000);
  expect(await turn()).toBeLessThan(60);
});

test('the first turn after a restart does not ask again about what was prefetched', async () => {
  const { store, prompt } = await conversation([tiny], 20_000);
  const { cache, computed } = cacheOn(store);
  prompt.push(...text(10, 2));
  expect(await cache.prefetch(prompt)).toBe(20_000);
  store.calls = 0;
  computed(prompt).close();
  await cache.flush();
  expect(store.calls).toBeLessThan(60);
});

test('calls go several at a time, but only so many records wait in memory', async () => {
  const store = new WatchedStore();
  const { cache, computed } = cacheOn(store);
  const prompts = [1, 2, 3, 4].map((seed) => text(3000, seed));
  for (const prompt of prompts) {
    computed(prompt.slice(0, 256)).close();
    await cache.flush();
  }
  const release = store.block('set');
  for (const prompt of prompts) computed(prompt).close();
  await turnsOfTheLoop(100);
  expect(store.atOnce).toBe(16);
  release();
  await cache.flush({ strict: true });
});

describe('a record that the store loses is written again', () => {
  test('by the next turn, if it is the start', async () => {
    const { store, prompt, turn } = await conversation([tiny], 20_000);
    store.records.delete(tokensRecord(store, 0));
    await turn();
    expect(await restorable(store, prompt)).toBe(prompt.length);
  });

  test('by the next turn, if it is the one that was used longest ago', async () => {
    const store = new WatchedStore();
    const used = new Set<string>();
    for (const method of ['get', 'set', 'has']) {
      const call = store[method];
      store[method] = (key: string, record) => {
        used.delete(key);
        used.add(key);
        return call(key, record);
      };
    }
    const { turn } = await conversation([tiny], 20_000, {}, store);
    for (let round = 0; round < 3; round++) {
      await turn();
      const oldest = [...used].find((key) => store.records.has(key));
      store.records.delete(oldest);
      await turn();
      expect(store.records.has(oldest)).toBe(true);
    }
  });

  test('within a turn for each 32 records, wherever it is', async () => {
    const { store, prompt, turn } = await conversation([tiny], 20_000);
    const turns = Math.ceil(store.records.size / 32);
    store.records.delete(tokensRecord(store, 2));
    expect(await restorable(store, prompt)).toBeLessThan(3000);
    for (let i = 0; i < turns; i++) await turn();
    expect(await restorable(store, prompt)).toBe(prompt.length);
  });

  test('by the next turn, with any others, once a prefetch has missed it', async () => {
    const { store, cache, prompt, turn } = await conversation([tiny], 20_000);
    for (const key of [tokensRecord(store, 10), tokensRecord(store, 30)]) store.records.delete(key);
    cache.clear();
    expect(await cache.prefetch(prompt)).toBeLessThan(5000);
    await turn();
    expect(await restorable(store, prompt)).toBe(prompt.length);
  });

  test("by the next turn, once a quarter of the store's size has been written since it was checked", async () => {
    const store = Object.assign(new WatchedStore(), { maxBytes: 1_000_000 });
    const { cache, computed } = cacheOn(store);
    const prompt = text(20_000, 1);
    for (const tokens of [prompt, text(7000, 2)]) {
      computed(tokens).close();
      await cache.flush();
    }
    store.records.delete(tokensRecord(store, 2));
    computed(prompt).close();
    await cache.flush();
    expect(await restorable(store, prompt)).toBe(prompt.length);
  });
});

test('saves that run together and part within a chunk all come back', async () => {
  const layers = LAYOUTS.recurrent;
  const store = new WatchedStore();
  const { computed, cache } = cacheOn(store, layers);
  await cache.prefetch(text(5, 9));
  const prompts = [1, 2, 3, 4, 5, 6].map((seed) => [...text(300, 7), ...text(seed, seed)]);
  for (const prompt of prompts) computed(prompt).close();
  await cache.flush({ strict: true });
  for (const prompt of prompts) expect(await restorable(store, prompt, layers)).toBe(prompt.length);
});

test('a prompt that parts from the stored one inside an image resumes before the image', async () => {
  const layers = [{ ...tiny, window: 40 }];
  const store = new WatchedStore();
  const { cache } = cacheOn(store, layers);
  const prompt = text(100, 1);
  const media = [
    { start: 60, end: 90, id: 'b' },
    { start: 5, end: 10, id: 'a' },
  ];
  const sequence = cache.open(prompt, { media });
  const step = cache.begin([{ sequence, tokens: prompt }]);
  step.store(0, { k: new Float32Array(800), v: new Float32Array(800) });
  step.commit();
  await sequence.saveAndClose();
  expect(await cacheOn(store, layers).cache.prefetch(prompt.with(80, 7), { media })).toBe(60);
});
