// Stored keys and values are never used with other weights.
import { createHash } from 'node:crypto';
import { chmodSync, renameSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { BoundStore } from '../../lib/model/bound-store.js';
import { startModel } from '../../lib/model/model.js';
import { processHost } from '../../lib/model/process-host.js';
import { toOptions } from '../../lib/model/settings.js';
import { Weights } from '../../lib/model/weights.js';
import { collect } from '../onnx/support/models.js';
import { MemoryStore } from '../store/support.js';
import { WatchedStore } from '../store/watched.js';
import { temporaryFolder } from '../support/folders.js';

const PROMPT = Array.from({ length: 100 }, (_, i) => i);

/** Its times are long past, as a real model's are. */
function fileOf(text: string, path = join(temporaryFolder(), 'weights')) {
  writeFileSync(path, text);
  utimesSync(path, 1e9, 1e9);
  return path;
}

async function load(path: string, options: object) {
  const host = processHost(new URL('support/engine.ts', import.meta.url));
  const model = await startModel(host, path, toOptions({ storeTimeoutMs: 60_000, ...options }));
  onTestFinished(() => model.close());
  return model;
}

const HASH_OF_A = createHash('sha256').update('a').digest('hex');

test.each([
  [undefined, undefined],
  ['one name', 'one name'],
  [undefined, HASH_OF_A],
])('with the modelIds %s and %s, each set of weights gets only its own records', async (a, b) => {
  const store = new MemoryStore();
  const reusedBy = async (weights: 'a' | 'b') => {
    const model = await load(fileOf(weights), { store, modelId: { a, b }[weights] });
    const generation = model.generate(PROMPT, { maxTokens: 1 });
    await collect(generation);
    await model.close();
    return generation.reuse.reused;
  };
  expect([await reusedBy('a'), await reusedBy('b'), await reusedBy('a'), await reusedBy('b')]).toEqual([
    0, 0, 99, 99,
  ]);
});

test('a model whose file is overwritten fails, and saves nothing', async () => {
  const [path, store] = [fileOf('old'), new MemoryStore()];
  const model = await load(path, { store });
  writeFileSync(path, 'new');
  const failure = {
    code: 'MODEL_FAILED',
    message: expect.stringMatching(/weights" was changed under the running model$/),
  };
  await expect(model.logits(PROMPT)).rejects.toMatchObject(failure);
  expect(await model.stopped).toMatchObject(failure);
  // Only the binding of its id.
  expect(store.records.size).toBe(1);
});

test.each([
  ['written', true, (path: string) => writeFileSync(path, 'new')],
  ['written, with its times kept', true, (path: string) => fileOf('new', path)],
  ['replaced by a rename', false, (path: string) => renameSync(fileOf('new'), path)],
  ['deleted', false, (path: string) => rmSync(path)],
  ['made read-only', false, (path: string) => chmodSync(path, 0o400)],
])('a running model has other weights once its file is %s: %s', async (_, isChanged, change) => {
  const [path, weights] = [fileOf('old'), new Weights(false)];
  await weights.watch([path]);
  // A file's change time moves in steps of some milliseconds.
  await setTimeout(20);
  change(path);
  if (isChanged) expect(() => weights.check()).toThrow(/was changed/);
  else expect(() => weights.check()).not.toThrow();
});

test('a file that is replaced while it loads is noticed', async () => {
  const [path, weights] = [fileOf('old'), new Weights(true)];
  await weights.watch([path]);
  renameSync(fileOf('new'), path);
  expect(() => weights.check({ isLoading: true })).toThrow(/was changed/);
});

const bind = (store: MemoryStore, weights: string) => new BoundStore(store, { key: 'binding', weights });

test('two that adopt a store at once never read what the other wrote', async () => {
  const store = new MemoryStore();
  const first = bind(store, 'a');
  expect(await first.owns()).toBe(true);
  // The second looked before the first had written, and so writes over it.
  store.records.delete('binding');
  const second = bind(store, 'b');
  await second.set('key', Uint8Array.of(2));
  expect(await first.get('key')).toBeUndefined();
  await first.set('key', Uint8Array.of(1));
  expect([[...(await first.get('key'))], [...(await second.get('key'))]]).toEqual([[1], [2]]);
});

test('the binding is written again if the store drops it, and a read-only store still serves', async () => {
  const store = new WatchedStore();
  const owner = bind(store, 'a');
  await owner.set('key', Uint8Array.of(1));
  store.records.delete('binding');
  await owner.has('key');
  expect(await bind(store, 'b').get('key')).toBeUndefined();

  store.records.delete('binding');
  store.before = (method) => method === 'set' && Promise.reject(new Error('read-only'));
  expect([...(await bind(store, 'a').get('key'))]).toEqual([1]);
});
