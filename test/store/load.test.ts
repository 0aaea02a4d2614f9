// A healthy store loses no save, however far behind it is; and the caller can learn of any that was lost.
import { expect, test } from 'vitest';
import { KvCache } from '../../lib/index.js';
import { expectError } from '../support/errors.js';
import { randomTokens as text } from '../support/numbers.js';
import { cacheOn, restorable, tiny, turnsOfTheLoop, WatchedStore } from './watched.js';

const promptsOf = (count: number, length: number) =>
  Array.from({ length: count }, (_, i) => [i + 1, ...text(length - 1, i)]);
/** Room for 320 tokens. */
const SMALL = { maxBytes: 320 * 32 };

async function expectAllBack(store, prompts: number[][], layers = [tiny]) {
  const { cache } = cacheOn(store, layers);
  for (const prompt of prompts) expect(await cache.prefetch([...prompt, 0])).toBe(prompt.length);
}

test('sequences that were open together may all close together', async () => {
  const store = new WatchedStore();
  const { cache, computed } = cacheOn(store);
  const prompts = promptsOf(200, 5);
  for (const sequence of prompts.map(computed)) sequence.close();
  await cache.flush({ strict: true });
  await expectAllBack(store, prompts);
});

test('a long queue waits for a store that has answered, and new prefetches wait for the queue', async () => {
  const store = new WatchedStore();
  const { cache, computed, stats } = cacheOn(store);
  const prompts = promptsOf(200, 5);
  await cache.prefetch(prompts[0]);
  const release = store.block('set');
  for (const prompt of prompts) computed(prompt).close();
  const queuedAfterPrefetch = cache.prefetch(text(9, 999)).then(() => stats().queued);
  await turnsOfTheLoop(20);
  expect(stats()).toMatchObject({ queued: 200, dropped: 0 });
  release();
  expect(await queuedAfterPrefetch).toBeLessThanOrEqual(64);
  await cache.flush({ strict: true });
  await expectAllBack(store, prompts);
});

test('the queue takes at most 64 MiB', async () => {
  const store = new WatchedStore();
  const { cache, computed, stats } = cacheOn(store);
  await cache.prefetch([1, 2]);
  const sequence = computed(text(2 ** 15, 1));
  for (let i = 0; i < 130; i++) sequence.fork().close();
  expect(stats()).toMatchObject({ queued: 127, dropped: 3 });
  cache.close();
  await cache.flush();
});

test('with a prefetch before each request, a small cache evicts nothing that is not saved yet', async () => {
  const store = new WatchedStore();
  store.before = (method) => method === 'set' && turnsOfTheLoop(20);
  const { cache, computed } = cacheOn(store, [tiny], SMALL);
  const prompts = promptsOf(12, 96);
  for (const prompt of prompts) {
    await cache.prefetch(prompt);
    computed(prompt).close();
  }
  await cache.flush({ strict: true });
  await expectAllBack(store, prompts);
});

test('saveAndClose keeps the pages until the store has them', async () => {
  const layers = [tiny, { ...tiny, window: 20 }, { stateBytes: 64 }];
  const store = new WatchedStore();
  const { cache, computed } = cacheOn(store, layers, { maxBytes: 40_000 });
  const [prompt, ...others] = promptsOf(8, 200);
  const release = store.block();
  const sequence = computed(prompt);
  const saved = sequence.saveAndClose();
  expect(() => sequence.fork()).toThrow(/closed/);
  for (const other of others) computed(other).close();
  expect(cache.stats().evictedBytes).toBeGreaterThan(20_000);
  release();
  await saved;
  expect(cache.stats().liveBytes).toBe(0);
  expect(await restorable(store, prompt, layers)).toBe(200);
  await sequence.saveAndClose();
  cache.audit();
});

const notSaved = (message: RegExp) => ({ code: 'NOT_SAVED', message: expect.stringMatching(message) });

test.each([
  ['evicted before its turn', /evicted/, (_, cache) => cache.clear()],
  ['larger than the store', /too small/, (store) => Object.assign(store, { maxBytes: 20_000 })],
  [
    'refused by the store',
    /the store failed: disk full/,
    (store) => {
      store.before = (method) => method === 'set' && Promise.reject(new Error('disk full'));
    },
  ],
])('a strict flush tells, once, of a sequence that was %s', async (_, message, spoil) => {
  const store = new WatchedStore();
  const { cache, computed, stats } = cacheOn(store);
  // The first keeps the second waiting.
  computed([1]).close();
  computed(text(1000, 1)).close();
  spoil(store, cache);
  expect(await cache.flush()).toBeUndefined();
  expect(stats().incomplete).toBeGreaterThan(0);
  for (const { reason } of await Promise.allSettled([1, 2].map(() => cache.flush({ strict: true }))))
    expect(reason).toMatchObject(notSaved(message));
  await cache.flush({ strict: true });
});

test('bad options are refused', async () => {
  expectError(() => new KvCache({ layers: [tiny], prefetchTimeoutMs: 0 }), RangeError, /prefetchTimeoutMs/);
  expectError(() => new KvCache({ layers: [tiny], storeRetryMs: '1' }), TypeError, /storeRetryMs/);
  const cache = new KvCache({ layers: [tiny] });
  await expect(cache.flush({ strict: 1 })).rejects.toThrow(/strict must be/);
  await expect(cache.flush({ throws: true })).rejects.toThrow(/unknown field/);
});
