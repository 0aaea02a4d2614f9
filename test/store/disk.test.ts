// A folder with more files than a write waits for. The sweep's pauses are timers, which the test can hold.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { DiskStore } from '../../lib/store/index.js';
import { filesIn, temporaryFolder } from '../support/folders.js';

const SHARDS = 8;
const FILES = 2800;
const BLOCK = 4096;
const RECORD = new Uint8Array(1);

const seen = vi.hoisted(() => ({ stats: 0 }));
vi.mock('node:fs/promises', async (original) => {
  const real = await original();
  const stat = (path) => {
    seen.stats++;
    return real.stat(path);
  };
  return { ...real, stat };
});
afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

const keyOf = (i: number) => `0${i % SHARDS}${createHash('sha256').update(`${i}`).digest('hex').slice(2)}`;

/** File `i` was used at second `i + 1`. */
function crowdedFolder() {
  const folder = temporaryFolder();
  for (let shard = 0; shard < SHARDS; shard++) mkdirSync(join(folder, `0${shard}`));
  const paths = Array.from({ length: FILES }, (_, i) => join(folder, `0${i % SHARDS}`, `${keyOf(i)}.pwk`));
  for (const [i, path] of paths.entries()) {
    writeFileSync(path, RECORD);
    utimesSync(path, i + 1, i + 1);
  }
  seen.stats = 0;
  return { folder, paths };
}

test('writes wait for a sample of the files, and the sweep goes on without holding the process', async () => {
  const { folder } = crowdedFolder();
  vi.useFakeTimers({ toFake: ['setTimeout'] });
  const timers = vi.spyOn(globalThis, 'setTimeout');
  const store = new DiskStore(folder);
  for (let i = FILES; i < FILES + 20; i++) await store.set(keyOf(i), RECORD);
  expect(await store.get(keyOf(FILES))).toHaveLength(1);
  expect(seen.stats).toBeLessThan(FILES / 2);
  expect(timers.mock.results.map(({ value }) => value.hasRef())).toEqual([false]);
});

test('a folder that is far over its cap takes a write at once, and loses its oldest files meanwhile', async () => {
  const { folder, paths } = crowdedFolder();
  const store = new DiskStore(folder, { maxBytes: 2000 * BLOCK });
  await store.set(keyOf(FILES), RECORD);
  expect(filesIn(folder).length).toBeGreaterThan(2500);
  expect(filesIn(folder).length).toBeLessThanOrEqual(FILES);

  await vi.waitFor(() => expect(filesIn(folder).length).toBeLessThanOrEqual(1900), 60_000);
  expect(paths.slice(1300).every((path) => existsSync(path))).toBe(true);
  expect(await store.has(keyOf(FILES))).toBe(true);
});

test('writes that outrun the sweep stay within the cap', async () => {
  const { folder } = crowdedFolder();
  vi.useFakeTimers({ toFake: ['setTimeout'] });
  const store = new DiskStore(folder, { maxBytes: 2900 * BLOCK });
  const large = new Uint8Array(50 * BLOCK);
  for (let written = 4; written <= 24; written += 4) {
    await Promise.all([1, 2, 3, 4].map((i) => store.set(keyOf(FILES + written - i), large)));
    expect(filesIn(folder).length + 49 * written).toBeLessThanOrEqual(2900);
  }
  for (let i = 0; i < 24; i++) expect(await store.has(keyOf(FILES + i))).toBe(true);
});
