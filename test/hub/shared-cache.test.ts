import { mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { expect, test, vi } from 'vitest';
import { loadModel } from '../../lib/gguf/index.js';
import { test as engineTest } from '../gguf/support/engine.js';
import { temporaryFolder } from '../support/folders.js';
import { checkpoint, converted } from './support/checkpoint.js';
import { contentsBeside, get, named, SPLIT } from './support/files.js';
import { sha256, startHub } from './support/server.js';

const COMMIT = 'c'.repeat(40);

/** Lays files out as `hf download` does, and gives the snapshot's folder. */
function fillCache(cache: string, files: Map<string, Buffer>, { links = true } = {}) {
  const repo = join(cache, 'models--our--model');
  const snapshot = join(repo, 'snapshots', COMMIT);
  for (const name of ['blobs', 'refs']) mkdirSync(join(repo, name), { recursive: true });
  writeFileSync(join(repo, 'refs/main'), COMMIT);
  for (const [name, bytes] of files) {
    const [path, blob] = [join(snapshot, name), join(repo, 'blobs', sha256(bytes))];
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(links ? blob : path, bytes);
    if (links) symlinkSync(relative(dirname(path), blob), path);
  }
  return snapshot;
}

test.each([true, false])('a cached model is used where it is, with links %s', async (links) => {
  const hub = await startHub(named(...SPLIT));
  const path = join(fillCache(join(hub.home, 'hub'), named(...SPLIT), { links }), SPLIT[0]);
  expect([await get('our/model'), hub.fetched]).toEqual([path, []]);
  hub.token = 'no longer asked';
  expect(await get('our/model')).toBe(path);
});

test('HF_HUB_CACHE moves the cache, and a model that leaves it is downloaded', async () => {
  const hub = await startHub(named('only.gguf'));
  const [cache, modelsDir] = [temporaryFolder(), temporaryFolder()];
  vi.stubEnv('HF_HUB_CACHE', cache);
  const snapshot = fillCache(cache, named('only.gguf'));
  expect(await get('our/model', { modelsDir })).toBe(join(snapshot, 'only.gguf'));
  rmSync(join(cache, 'models--our--model/blobs'), { recursive: true });
  expect([contentsBeside(await get('our/model', { modelsDir })), hub.fetched]).toEqual([
    ['only.gguf'],
    ['only.gguf'],
  ]);
});

test.each([
  ['lacks a part', named(SPLIT[0])],
  ['has other bytes', named(...SPLIT).set(SPLIT[1], Buffer.from(SPLIT[1].toUpperCase()))],
])('a cached model that %s is not used', async (_, cached) => {
  const hub = await startHub(named(...SPLIT));
  fillCache(join(hub.home, 'hub'), cached);
  expect([contentsBeside(await get('our/model')), hub.fetched]).toEqual([SPLIT, SPLIT]);
});

test('with no hub, a name leads to what the cache has, until the hub is back', async () => {
  const hub = await startHub(named('m-Q4_K_M.gguf', 'm-Q8_0.gguf'));
  const path = join(fillCache(join(hub.home, 'hub'), named('m-Q8_0.gguf')), 'm-Q8_0.gguf');
  vi.stubEnv('HF_HUB_OFFLINE', '1');
  expect(await get('our/model')).toBe(path);
  await expect(get('our/model:Q4_K_M')).rejects.toThrow(/is not on disk.*HF_HUB_OFFLINE is set/);
  vi.stubEnv('HF_HUB_OFFLINE', '0');
  expect(contentsBeside(await get('our/model'))).toEqual(['m-Q4_K_M.gguf']);
  hub.stop();
  expect(await get('our/model:Q8_0')).toBe(path);
});

test.each([true, false])(
  'cached safetensors are converted and left there, with a hub: %s',
  async (online) => {
    const { files } = checkpoint();
    const hub = await startHub(files);
    const snapshot = fillCache(join(hub.home, 'hub'), files);
    if (!online) hub.stop();
    expect(readFileSync(await get('our/model')).equals(readFileSync(await converted(files)))).toBe(true);
    expect(hub.fetched).not.toContain('model.safetensors');
    expect(readdirSync(snapshot)).toEqual([...files.keys()].sort());
  },
);

engineTest('a model loads through the link in the cache', async () => {
  const files = new Map([['m.gguf', readFileSync(await converted(checkpoint().files))]]);
  const hub = await startHub(files);
  fillCache(join(hub.home, 'hub'), files);
  const model = await loadModel('our/model', { threads: 1 });
  const logits = await model.logits([1, 2, 3]).finally(() => model.close());
  expect([logits.length, hub.fetched]).toEqual([272, []]);
});
