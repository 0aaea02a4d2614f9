import { expect, test, vi } from 'vitest';
import { loadModel } from '../../lib/onnx/index.js';
import { DiskStore } from '../../lib/store/index.js';
import { MemoryStore } from '../store/support.js';
import { temporaryFolder } from '../support/folders.js';
import { collect, fixture, load as loadPath, prompt } from './support/models.js';

const load = (name: string, options) => loadPath(fixture(name), { modelId: name, ...options });

test.each(['gemma2', 'qwen35'])('a conversation on %s goes on after a restart', async (name) => {
  const folder = temporaryFolder();
  const first = await load(name, { store: new DiskStore(folder) });
  const turn = [
    ...prompt(50, 1),
    ...(await collect(first.generate(prompt(50, 1), { maxTokens: 4 }))),
    ...prompt(5, 2),
  ];
  await first.close();

  const [second, cold] = await Promise.all([load(name, { store: new DiskStore(folder) }), load(name, {})]);
  const generation = second.generate(turn, { maxTokens: 6 });
  expect(await collect(generation)).toEqual(await collect(cold.generate(turn, { maxTokens: 6 })));
  // The reply's last token was never fed back.
  expect(generation.reuse).toMatchObject({ reused: 53, reason: 'hit' });
  await second.flush();
  expect(second.stats().store).toMatchObject({ restoredTokens: 53, queued: 0, failures: 0 });
});

test('a store that fails or hangs fails no request, and one that waits for it can be aborted', async () => {
  let get = () => Promise.reject(new Error('down'));
  const store = Object.assign(new MemoryStore(), { get: () => get() });
  const model = await load('llama', { store, modelId: undefined, storeTimeoutMs: 500 });
  expect(await model.logits(prompt(20, 1))).not.toHaveLength(0);
  await model.flush();
  expect(model.stats().store.failures).toBe(2);

  const controller = new AbortController();
  get = () => new Promise(() => controller.abort());
  await expect(model.logits(prompt(20, 2), { signal: controller.signal })).rejects.toHaveProperty(
    'code',
    'ABORTED',
  );
  expect(await model.logits(prompt(20, 3))).not.toHaveLength(0);
  expect(model.stats()).toMatchObject({ computedTokens: 40, waiting: 0, store: { timeouts: 2 } });
});

test('a store must have its methods', async () => {
  await expect(loadModel(fixture('llama'), { store: 'kv', modelId: 'a' })).rejects.toThrow(
    /store must be an object/,
  );
});

test('only the requests that are next in line are fetched', async () => {
  let release = () => {};
  const released = new Promise((resolve) => {
    release = resolve;
  });
  const get = vi.fn(() => released);
  const store = Object.assign(new MemoryStore(), { get });
  const model = await load('llama', { store, modelId: undefined, maxSequences: 2, storeTimeoutMs: 60_000 });
  const all = Promise.all([1, 2, 3, 4, 5, 6].map((seed) => model.logits(prompt(10, seed))));
  await vi.waitFor(() => expect([model.stats().waiting, get.mock.calls.length]).toEqual([6, 2]), 20_000);
  await model.flush();
  expect(get).toHaveBeenCalledTimes(2);
  release();
  expect(await all).toHaveLength(6);
});

test('a flush takes no place in the queue', async () => {
  const model = await load('llama', { store: new MemoryStore(), maxSequences: 1, maxQueue: 0 });
  const [, logits] = await Promise.all([model.flush(), model.logits(prompt(5, 1))]);
  expect(logits).toHaveLength(model.info.vocabSize);
});
