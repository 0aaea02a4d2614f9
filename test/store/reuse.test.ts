// `serve` checks every result against a cold run, bit for bit.
import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { KvCache } from '../../lib/index.js';
import { DiskStore } from '../../lib/store/index.js';
import { expectError } from '../support/errors.js';
import { temporaryFolder } from '../support/folders.js';
import { randomTokens as text } from '../support/numbers.js';
import { dsa, full, PAGE_BYTES, qsa, recurrent, ToyModel, windowOf } from '../support/toy-model.js';
import { everyKind, LAYOUTS, modelOn, promptOf } from './prompts.js';
import { MemoryStore, writer } from './support.js';

async function saved(layers, requests, options = {}) {
  const store = new MemoryStore();
  const model = modelOn(store, layers, options);
  for (const request of requests) model.serve(...request);
  await model.cache.flush();
  return { store, model };
}

describe.each(Object.entries(LAYOUTS))('%s', (_, layers) => {
  test('a prompt resumes from the store where it would have in memory', async () => {
    const turn = [...text(300, 1), ...text(5, 2), ...text(260, 3)];
    const { store, model } = await saved(layers, [
      [text(300, 1), { checkpoints: [77] }, text(5, 2)],
      [turn],
      [[...text(150, 1), ...text(30, 4)]],
    ]);
    const edits = [1, 77, 149, 150, 256, 299, 303, 305, 512, 560].map((at) => [...turn.slice(0, at), 7, 8]);
    for (const prompt of [
      turn,
      [...turn, 7],
      text(256, 1),
      [...text(150, 1), ...text(20, 4), 7],
      text(20, 5),
      ...edits,
    ]) {
      const inMemory = model.cache.open(prompt);
      const restarted = modelOn(Object.assign(Object.create(store), { set: async () => {} }), layers);
      expect(await restarted.cache.prefetch(prompt)).toBe(inMemory.reuse.reused);
      expect(await restarted.cache.prefetch(prompt)).toBe(0);
      restarted.cache.audit();
      expect(restarted.serve(prompt).reused).toBe(inMemory.reuse.reused);
    }
  });

  test('random traffic on a small cache stays exact, with prefetches and saves under way', async () => {
    const requests = fc.array(fc.tuple(fc.nat(420), fc.nat(3), fc.nat(3)), { minLength: 8, maxLength: 8 });
    let restored = 0;
    const property = fc.asyncProperty(fc.noBias(requests), async (history) => {
      const maxBytes = (layers.includes(full) || layers.length > 2 ? 40 * layers.length : 24) * PAGE_BYTES;
      const model = modelOn(new MemoryStore(), layers, { maxBytes });
      const pending = [];
      for (const [shared, seed, mode] of history) {
        const prompt = [...text(shared, seed % 2), ...text(25, 10 + seed)];
        pending.push(model.cache.prefetch(prompt));
        await (mode > 0 ? pending.at(-1) : new Promise((resolve) => setTimeout(resolve, 1)));
        model.cache.audit();
        model.serve(prompt);
        if (mode > 1) await model.cache.flush();
        if (mode === 3) model.cache.clear();
      }
      await Promise.all(pending);
      await model.cache.flush();
      model.cache.audit();
      expect(model.cache.stats()).toMatchObject({ liveBytes: 0, store: { dropped: 0, damaged: 0 } });
      restored += model.cache.stats().store.restoredTokens;
    });
    await fc.assert(property, { seed: 1, numRuns: 4 });
    expect(restored).toBeGreaterThan(0);
  });
});

test('a shared prefix is stored once, and a new turn writes only what is new', async () => {
  const { model } = await saved([windowOf(32), full], [[text(1000, 1)]]);
  const tokenBytes = 2 * 128 + 8;
  const writtenBy = async (prompt: number[]) => {
    const before = model.cache.stats().store.savedBytes;
    model.serve(prompt);
    await model.cache.flush();
    return model.cache.stats().store.savedBytes - before;
  };
  expect(await writtenBy(text(1000, 1))).toBeLessThan(200);
  for (const prompt of [text(1010, 1), [...text(700, 1), ...text(10, 2)]]) {
    expect((await writtenBy(prompt)) / tokenBytes).toBeCloseTo(10.5, 0);
  }
});

test('a window that survives only under checkpoints is saved with them', async () => {
  const layers = [windowOf(32), full];
  const { store } = await saved(layers, [[text(600, 1), { checkpoints: [100] }]], {
    maxBytes: 56 * PAGE_BYTES,
  });
  for (const [at, reused] of [
    [600, 600],
    [100, 100],
    [450, 400],
  ]) {
    expect(await modelOn(store, layers).cache.prefetch([...text(at, 1), 7])).toBe(reused);
  }
});

test('a state that is larger than a record comes back whole', async () => {
  const layers = [{ stateBytes: 2 ** 22 + 7 }, recurrent, { stateBytes: 2 ** 22 }];
  const { store } = await saved(layers, [[text(5, 1)]]);
  const model = modelOn(store, layers);
  expect(await model.cache.prefetch(text(9, 1))).toBe(5);
  expect(model.serve(text(9, 1)).reused).toBe(5);
});

test('a prefetch restores as much as fits, and takes no live bytes', async () => {
  const { store } = await saved([full], [[text(1000, 1)]]);
  const { cache } = modelOn(store, [full], { maxBytes: 40 * PAGE_BYTES });
  expect(await cache.prefetch(text(1000, 1))).toBe(512);
  expect(cache.stats().liveBytes).toBe(0);
});

test('sglang 39830: after a save, an eviction and a restore, an indexer selects the same keys', async () => {
  const { model } = await saved([qsa, dsa], [[text(301, 1)]]);
  model.cache.clear();
  expect(await model.cache.prefetch(text(330, 1))).toBe(301);
  expect(model.serve(text(330, 1)).reused).toBe(301);
});

test('llama.cpp 25913: every kind of layer loads in a new process, with its checkpoints', async () => {
  const folder = temporaryFolder();
  execFileSync(process.execPath, writer(folder, 1));
  const inMemory = new ToyModel({ layers: LAYOUTS['every kind'], checkpointInterval: 200 });
  inMemory.serve(promptOf(1), { checkpoints: [333] });
  const model = everyKind(new DiskStore(folder));
  expect(await model.cache.prefetch([...promptOf(1), 7])).toBe(500);
  for (const prompt of [[...promptOf(1), 7], promptOf(1), [...promptOf(1).slice(0, 350), 7], promptOf(2)]) {
    expect(model.serve(prompt)).toEqual(inMemory.serve(prompt));
  }
  await model.cache.flush();
});

test('sglang 37160: another scope, model, layout, type or image restores nothing', async () => {
  const media = (id: string) => [{ start: 0, end: 10, id }];
  const own = { scope: 'a', media: media('cat') };
  const { store } = await saved([full, full], [[text(100, 1), own]]);
  const restored = (options, cacheOptions = {}) =>
    modelOn(store, [full, full], cacheOptions).cache.prefetch(text(100, 1), options);
  expect(await restored(own)).toBe(99);
  for (const change of [{ scope: 'b' }, { scope: '' }, { media: media('dog') }, { media: [] }])
    expect(await restored({ ...own, ...change })).toBe(0);
  for (const change of [
    { modelId: 'other' },
    { keyType: 'bf16' },
    { layers: [full] },
    { layers: [full, { ...full, scale: 1 }] },
  ]) {
    expect(await restored(own, change)).toBe(0);
  }
  expect(await restored(own, { isa: 'portable', threads: 1, checkpointInterval: 5 })).toBe(99);
});

test('shifted keys are never stored', async () => {
  const changed = text(400, 1).toSpliced(50, 37);
  const { store } = await saved([full, full], [[text(400, 1)], [changed, { shift: { minRun: 64 } }]]);
  const model = modelOn(store, [full, full]);
  expect(await model.cache.prefetch(changed, { shift: {} })).toBe(50);
  expect(model.serve(changed).reused).toBe(50);
});

test('a store needs a modelId and its four methods, and without one the calls do nothing', async () => {
  expectError(() => new KvCache({ layers: [full], store: new MemoryStore() }), TypeError, /modelId must be/);
  expectError(
    () => new KvCache({ layers: [full], store: '/tmp', modelId: 'a' }),
    TypeError,
    /store must be an object with/,
  );
  const cache = new KvCache({ layers: [full] });
  expect([await cache.prefetch([1, 2]), await cache.flush(), cache.stats().store]).toEqual([
    0,
    undefined,
    undefined,
  ]);
  await expect(cache.prefetch([-1])).rejects.toThrow(RangeError);
});

test('a sequence is saved even if another request makes room before its turn', async () => {
  const layers = [full, recurrent];
  const { store } = await saved(layers, [[text(1010, 9)], [text(1530, 1)], [text(300, 5)]], {
    maxBytes: 180 * PAGE_BYTES,
    checkpointInterval: 1024,
  });
  expect(await modelOn(store, layers).cache.prefetch(text(1531, 1))).toBe(1530);
});

test('a recurrent sequence that is larger than the store keeps a start that can resume', async () => {
  const layers = [full, { stateBytes: 50_000 }];
  const store = Object.assign(new MemoryStore(), { maxBytes: 200_000 });
  const model = modelOn(store, layers);
  model.serve(text(1500, 1));
  await model.cache.flush();
  expect(await modelOn(store, layers).cache.prefetch(text(1500, 1))).toBe(600);
});

test('the exact tokens that a shift leaves behind are saved', async () => {
  const { store, model } = await saved([full], []);
  const sequence = model.cache.open(text(300, 1));
  model.prefill(sequence);
  sequence.shift(10, 100);
  await model.cache.flush();
  expect(await modelOn(store, [full]).cache.prefetch(text(301, 1))).toBe(300);
});
