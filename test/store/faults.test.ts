// A store can only ever cause a miss. `serve` checks every result against a cold run.
import { execFile, spawn } from 'node:child_process';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { existsSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { DiskStore } from '../../lib/store/index.js';
import { expectError } from '../support/errors.js';
import { filesIn, temporaryFolder } from '../support/folders.js';
import { randomTokens as text } from '../support/numbers.js';
import { full } from '../support/toy-model.js';
import { everyKind, modelOn, promptOf } from './prompts.js';
import { MemoryStore, writer } from './support.js';

const disk = vi.hoisted(() => ({ full: false }));
vi.mock('node:fs/promises', async (original) => {
  const real = await original();
  const writeFile = async (path, data, options) => {
    await real.writeFile(path, disk.full ? data.subarray(0, 5) : data, options);
    if (disk.full) throw Object.assign(new Error('no space left on device'), { code: 'ENOSPC' });
  };
  return { ...real, writeFile };
});

async function serveAndFlush(model, prompt: number[]) {
  await model.cache.prefetch(prompt);
  const { reused } = model.serve(prompt);
  await model.cache.flush();
  return reused;
}

function faultsOf(cache) {
  const events = [];
  const listen = (event) => event.cache === cache && events.push(event);
  subscribe('pagewise:store', listen);
  onTestFinished(() => void unsubscribe('pagewise:store', listen));
  return events;
}

test.each([
  ['truncated', (record) => record.subarray(0, record.length - 8)],
  ['emptied', () => new Uint8Array(0)],
  ['altered', (record) => Uint8Array.from(record).with(-3, record.at(-3) ^ 1)],
  ['replaced by another', (_, other) => other],
  ['replaced by text', () => 'text'],
])('any one record that is %s is a miss, is counted, and is mended', async (_, spoil) => {
  const store = new MemoryStore();
  const prompt = text(270, 1);
  await serveAndFlush(everyKind(store), prompt);
  const whole = [...store.records];
  let damaged = 0;
  for (const [index, [key, record]] of whole.entries()) {
    store.records.set(key, spoil(record, whole.at(index - 1)[1]));
    const model = everyKind(store);
    const events = faultsOf(model.cache);
    await serveAndFlush(model, prompt);
    expect(events.map(({ fault }) => fault)).toEqual(
      Array(model.cache.stats().store.damaged).fill('damaged'),
    );
    damaged += events.length;
    expect(await everyKind(store).cache.prefetch(prompt)).toBeGreaterThanOrEqual(262);
    for (const entry of whole) store.records.set(...entry);
  }
  // All but the state at the very end, which this prompt has no use for.
  expect(damaged).toBe(whole.length - 1);
});

test.each([
  ['rejects', 'failures', () => Promise.reject(new Error('down'))],
  ['throws', 'failures', () => JSON.parse('{')],
  ['never answers', 'timeouts', () => new Promise(() => {})],
])('a store that %s costs one call for each prefetch and flush', async (_, fault, call) => {
  const store = { get: vi.fn(call), set: call, has: call, delete: call };
  const model = modelOn(store, [full, full], { storeTimeoutMs: 20 });
  const events = faultsOf(model.cache);
  expect(await model.cache.prefetch(text(900, 1))).toBe(0);
  for (const seed of [1, 2, 3]) model.serve(text(300, seed));
  await model.cache.flush();
  expect(store.get).toHaveBeenCalledTimes(2);
  expect(model.cache.stats().store).toMatchObject({ [fault]: 2, dropped: 2, queued: 0, savedBytes: 0 });
  expect(events.map((event) => event.fault)).toEqual([fault, fault, 'dropped', 'dropped']);
});

test('the queue of writes is bounded, and holds no pages', async () => {
  const model = modelOn(new MemoryStore(), [full]);
  for (let seed = 0; seed < 100; seed++) model.serve(text(3, seed));
  expect(model.cache.stats()).toMatchObject({ liveBytes: 0, store: { queued: 65, dropped: 35 } });
  await model.cache.flush();
  expect(model.cache.stats().store.queued).toBe(0);
});

test('the event loop turns between records, even if the store answers at once', async () => {
  const store = new MemoryStore();
  const model = modelOn(store, [full]);
  model.serve(text(2000, 1));
  const seen = new Set();
  while (model.cache.stats().store.queued > 0)
    seen.add(await new Promise((resolve) => setImmediate(() => resolve(store.records.size))));
  expect(seen.size).toBeGreaterThanOrEqual(store.records.size);
});

test('closing the cache drops a save, and ends a prefetch with CLOSED', async () => {
  const store = new MemoryStore();
  await serveAndFlush(everyKind(store), promptOf(1));
  const model = everyKind(store);
  const faults = faultsOf(model.cache);
  model.serve(text(50, 9));
  const pending = model.cache.prefetch(promptOf(1));
  model.cache.close();
  await expect(pending).rejects.toHaveProperty('code', 'CLOSED');
  await model.cache.flush();
  expect(faults.map(({ fault, error }) => [fault, error.code])).toEqual([['dropped', 'CLOSED']]);
});

describe('on disk', () => {
  test('a full disk is counted, leaves no file behind, and is over when there is room', async () => {
    const folder = temporaryFolder();
    const model = everyKind(new DiskStore(folder));
    disk.full = true;
    await serveAndFlush(model, promptOf(1));
    disk.full = false;
    expect([model.cache.stats().store.failures, filesIn(folder)]).toEqual([1, []]);
    await serveAndFlush(model, promptOf(1));
    expect(await serveAndFlush(everyKind(new DiskStore(folder)), promptOf(1))).toBe(499);
  });

  test('a folder that cannot be made is a miss', async () => {
    const file = join(temporaryFolder(), 'file');
    writeFileSync(file, '');
    const model = everyKind(new DiskStore(file));
    expect(await serveAndFlush(model, promptOf(1))).toBe(0);
    expect(model.cache.stats().store.failures).toBe(2);
  });

  test('a process that is killed while it writes leaves nothing damaged', async () => {
    const folder = temporaryFolder();
    const child = spawn(process.execPath, writer(folder, ...text(500, 1)));
    let closed = 0;
    child.stdout.on('data', () => ++closed === 2 && setTimeout(() => child.kill('SIGKILL'), 4));
    expect(await once(child, 'exit')).toEqual([null, 'SIGKILL']);
    const model = everyKind(new DiskStore(folder));
    for (const seed of text(3, 1))
      expect(await serveAndFlush(model, promptOf(seed))).toBeGreaterThanOrEqual(400);
    expect(model.cache.stats().store).toMatchObject({ damaged: 0, failures: 0 });
  });

  test('two processes can write to one folder at once', async () => {
    const folder = temporaryFolder();
    await Promise.all(
      [writer(folder, 1, 2, 3), writer(folder, 1, 4, 5)].map((args) =>
        promisify(execFile)(process.execPath, args),
      ),
    );
    for (const seed of [1, 3, 5]) {
      const model = everyKind(new DiskStore(folder));
      // They may lose each other's mark of a checkpoint, but not the one that all prompts share.
      expect(await serveAndFlush(model, promptOf(seed))).toBeGreaterThanOrEqual(400);
      expect(model.cache.stats().store).toMatchObject({ damaged: 0, failures: 0 });
    }
  });

  test('the cap holds, drops what was used longest ago, and spares files of others', async () => {
    const folder = temporaryFolder();
    const store = new DiskStore(folder, { maxBytes: 500_000 });
    const restored = (prompt: number[]) => modelOn(store, [full]).cache.prefetch(prompt);
    await serveAndFlush(modelOn(store, [full]), text(600, 0));
    const [notes, draft] = ['notes', `${'0'.repeat(36)}.tmp`].map((end) => `${filesIn(folder)[0]}.${end}`);
    for (const file of [notes, draft]) {
      writeFileSync(file, 'text');
      utimesSync(file, 1, 1);
    }
    for (let seed = 1; seed < 10; seed++) {
      await serveAndFlush(modelOn(store, [full]), text(600, seed));
      expect(await restored(text(600, 0))).toBe(599);
      expect(filesIn(folder).reduce((sum, file) => sum + statSync(file).size, 0)).toBeLessThanOrEqual(
        store.maxBytes,
      );
    }
    expect([await restored(text(600, 1)), await restored(text(600, 9))]).toEqual([0, 599]);
    expect([readFileSync(notes, 'utf8'), existsSync(draft)]).toEqual(['text', false]);
  });

  test('records that are written at once all stay, if they fit', async () => {
    const keys = [...'0123'].map((digit) => digit.repeat(64));
    // Whether a sweep meets a write depends on timing, so it takes several tries.
    for (let round = 0; round < 30; round++) {
      const store = new DiskStore(temporaryFolder(), { maxBytes: 1_000_000 });
      await Promise.all(keys.map((key) => store.set(key, new Uint8Array(220_000))));
      for (const key of keys) expect(await store.has(key)).toBe(true);
    }
  });

  test('a sequence that is larger than the cap keeps its start', async () => {
    const store = new DiskStore(temporaryFolder(), { maxBytes: 300_000 });
    await serveAndFlush(modelOn(store, [full]), text(4000, 1));
    expect(await modelOn(store, [full]).cache.prefetch(text(4000, 1))).toBe(1536);
  });

  test('bad arguments are refused', async () => {
    expectError(() => new DiskStore(''), RangeError, /folder/);
    expectError(() => new DiskStore('a', { maxbytes: 1 }), TypeError, /unknown field/);
    await expect(new DiskStore(temporaryFolder()).get('../secret')).rejects.toThrow(
      /key must be 64 hexadecimal digits/,
    );
  });
});
