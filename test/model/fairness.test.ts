// No request keeps the model to itself.
import { expect, onTestFinished, test, vi } from 'vitest';
import { automaticBytes } from '../../lib/model/cache-size.js';
import { startModel } from '../../lib/model/model.js';
import { toOptions } from '../../lib/model/settings.js';
import { threadHost } from '../../lib/model/thread-host.js';
import { collect } from '../onnx/support/models.js';
import { MemoryStore } from '../store/support.js';

const PATIENCE = { timeout: 60_000 };
const countingFrom = (first: number, length: number) => Array.from({ length }, (_, i) => (first + i) % 256);

async function load(options: object) {
  const host = threadHost(new URL('support/engine.ts', import.meta.url));
  const model = await startModel(host, 'counts', toOptions({ threads: 1, ...options }));
  onTestFinished(() => model.close());
  return model;
}

test.each([
  ['no store', {}],
  ['a store', { store: new MemoryStore(), modelId: 'counts' }],
])('with %s, a group that has every slot gives one up at once', async (_, options) => {
  const model = await load({ maxSequences: 4, maxQueue: 0, ...options });
  const group = {};
  // They end before their turns do, and count as one in the queue.
  const choices = [0, 50, 100, 150, 200, 250].map((first) =>
    model.generateIn(group, [first], { maxTokens: 250 }),
  );
  const firsts = choices.map((choice) => choice.next());
  await Promise.all(firsts.slice(0, 4));
  expect(await collect(model.generate([7], { maxTokens: 2 }))).toEqual([8, 9]);
  expect(model.stats()).toMatchObject({ preemptions: 1 });
  for (const [i, choice] of choices.entries())
    expect([(await firsts[i]).value, ...(await collect(choice))]).toEqual(countingFrom(50 * i + 1, 250));
});

test('long requests take turns with those that wait, and compute nothing twice', async () => {
  const model = await load({ maxSequences: 1 });
  const ended: string[] = [];
  const run = async (name: string, first: number, maxTokens: number) => {
    expect(await collect(model.generate([first], { maxTokens }))).toEqual(countingFrom(first + 1, maxTokens));
    ended.push(name);
  };
  await Promise.all([run('long', 1, 1000), run('short', 100, 3)]);
  expect(ended).toEqual(['short', 'long']);
  expect(model.stats().computedTokens).toBe(1003);
});

test('with a store, a new request gets a turn among more endless ones than there are slots', async () => {
  const model = await load({ maxSequences: 1, store: new MemoryStore(), modelId: 'counts' });
  const leaving = new AbortController();
  const endless = [0, 100].map((first) =>
    model.generate([first], { maxTokens: 20_000, signal: leaving.signal }),
  );
  await Promise.all(endless.map((generation) => generation.next()));
  const outcomes = endless.map((generation) => collect(generation).catch(({ code }) => code));
  expect(await collect(model.generate([7], { maxTokens: 2 }))).toEqual([8, 9]);
  leaving.abort();
  expect(await Promise.all(outcomes)).toEqual(['ABORTED', 'ABORTED']);
});

test('a request that nobody reads pauses, frees its slot, and goes on where it was', async () => {
  const model = await load({ maxSequences: 1 });
  const unread = model.generate([0], { maxTokens: 20_000 });
  await unread.next();
  await vi.waitFor(() => expect(model.stats()).toMatchObject({ running: 0, waiting: 1 }), PATIENCE);
  const { generatedTokens } = model.stats();
  expect(await collect(model.generate([100], { maxTokens: 5 }))).toHaveLength(5);
  expect(model.stats().generatedTokens).toBe(generatedTokens + 5);
  const later: number[] = [];
  for await (const token of unread) if (later.push(token) === generatedTokens + 100) break;
  expect(later).toEqual(countingFrom(2, generatedTokens + 100));
  expect(model.stats()).toMatchObject({ running: 0, waiting: 0, liveBytes: 0 });
});

test('an automatic cache holds the context, within half of the memory that the weights leave', () => {
  const GIB = 2 ** 30;
  // Llama 3.1 8B has 128 KiB a token.
  const sized = (contextLength: number, weights: number, memory: number) =>
    automaticBytes(
      (tokens) => tokens * 2 ** 17,
      { contextLength, maxSequences: 0, weightsBytes: weights * GIB },
      memory * GIB,
    ) / GIB;
  expect([sized(131_072, 4, 64), sized(131_072, 4, 16), sized(131_072, 20, 16), sized(2048, 4, 64)]).toEqual([
    16, 6, 2, 1,
  ]);
});
