// Deadlines and the circuit breaker, on a clock that only the test moves.
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { randomTokens as text } from '../support/numbers.js';
import { cacheOn, restorable, tiny, turnsOfTheLoop, WatchedStore } from './watched.js';

beforeEach(() => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval', 'performance'] });
});
afterEach(() => vi.useRealTimers());

const TIMES = { storeTimeoutMs: 1000, storeRetryMs: 5000 };
const hang = () => new Promise(() => {});

/** Moves the clock whenever `work` is stuck, and resolves to its result and the time that it took. */
async function timed<Result>(work: Promise<Result>) {
  const start = performance.now();
  let isDone = false;
  const result = work.finally(() => {
    isDone = true;
  });
  for (await turnsOfTheLoop(30); !isDone; await turnsOfTheLoop(30)) vi.advanceTimersByTime(50);
  return { result: await result, ms: performance.now() - start };
}

async function storeWith(prompt: number[]) {
  const store = new WatchedStore();
  await cacheOn(store).computed(prompt).saveAndClose();
  return store;
}

test('a prefetch from a slow store ends at its deadline, with what has come by then', async () => {
  const prompt = text(20_000, 1);
  const store = await storeWith(prompt);
  store.before = () => new Promise((resolve) => setTimeout(resolve, 400));
  const { cache, stats } = cacheOn(store, [tiny], TIMES);
  const { result, ms } = await timed(cache.prefetch(prompt));
  expect(ms).toBe(5000);
  expect(result).toBeGreaterThan(0);
  expect(result).toBeLessThan(10_000);
  expect(stats()).toMatchObject({ timeouts: 1, restoredTokens: result });
  expect(cache.open(prompt).length).toBe(result);

  const calls = store.calls;
  await vi.advanceTimersByTimeAsync(5000);
  expect(store.calls).toBe(calls);
});

test('a deadline that is shorter than a timeout cuts a call short, and counts against the store', async () => {
  const store = Object.assign(new WatchedStore(), { before: hang });
  const { cache } = cacheOn(store, [tiny], { ...TIMES, prefetchTimeoutMs: 200 });
  const times = [];
  for (let i = 0; i < 4; i++) times.push((await timed(cache.prefetch(text(9, i)))).ms);
  expect(times).toEqual([200, 200, 200, 0]);
});

test('a store that is down is skipped, and is used again when it is back', async () => {
  const prompt = text(300, 1);
  const store = await storeWith(prompt);
  const { cache, computed, stats } = cacheOn(store, [tiny], TIMES);
  const request = async (seed: number) => {
    await cache.prefetch(text(20, seed));
    await computed(text(20, seed)).saveAndClose();
    await cache.flush();
  };
  store.before = hang;
  const times = [];
  for (let seed = 2; seed < 8; seed++) times.push((await timed(request(seed))).ms);
  expect(times).toEqual([2000, 2000, 2000, 0, 0, 0]);
  expect(stats()).toMatchObject({ timeouts: 6, skipped: 3, dropped: 3, incomplete: 3 });
  await expect(cache.flush({ strict: true })).rejects.toThrow(/6 sequences .* the store is down/);

  // One request waits briefly for the probe, and the others not at all.
  vi.advanceTimersByTime(5000);
  store.calls = 0;
  expect(await timed(cache.prefetch(prompt))).toEqual({ result: 0, ms: 50 });
  expect(await timed(cache.prefetch(prompt))).toEqual({ result: 0, ms: 0 });
  expect(store.calls).toBe(1);

  await vi.advanceTimersByTimeAsync(1000);
  await turnsOfTheLoop(3);
  store.before = () => {};
  vi.advanceTimersByTime(5000);
  expect(await cache.prefetch(prompt)).toBe(299);
  await request(9);
  await cache.flush({ strict: true });
  expect(await restorable(store, text(20, 9))).toBe(20);
});

test('a store that takes no writes still serves, and gets a save again after a pause', async () => {
  const prompt = text(300, 1);
  const store = await storeWith(prompt);
  const { cache, computed, stats } = cacheOn(store, [tiny], TIMES);
  store.before = (method) => method === 'set' && Promise.reject(new Error('read-only'));
  for (let seed = 2; seed < 8; seed++) await computed(text(20, seed)).saveAndClose();
  expect(stats()).toMatchObject({ failures: 3, dropped: 3 });
  expect(await cache.prefetch(prompt)).toBe(299);

  store.before = () => {};
  vi.advanceTimersByTime(5000);
  for (const seed of [8, 9]) computed(text(20, seed)).close();
  await cache.flush();
  for (const seed of [8, 9]) expect(await restorable(store, text(20, seed))).toBe(20);
});

test('one failure loses one save', async () => {
  const store = new WatchedStore();
  store.before = () => store.calls === 1 && Promise.reject(new Error('by chance'));
  const { cache, computed, stats } = cacheOn(store);
  for (const seed of [1, 2, 3]) computed(text(20, seed)).close();
  await cache.flush();
  expect(stats()).toMatchObject({ failures: 1, incomplete: 1, dropped: 0 });
});

test('a blocked event loop does not make a healthy store late', async () => {
  vi.useRealTimers();
  const store = new WatchedStore();
  // Like a file's write, this takes several turns, each of which is blocked for longer than the timeout.
  store.before = async () => {
    for (let turn = 0; turn < 4; turn++) {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 25);
      await turnsOfTheLoop(1);
    }
  };
  const { cache, stats } = cacheOn(store, [tiny], { storeTimeoutMs: 20, prefetchTimeoutMs: 60_000 });
  await cache.prefetch(text(9, 1));
  expect([store.calls, stats().timeouts]).toEqual([1, 0]);
});
