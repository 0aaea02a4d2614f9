// Sparse models. The other files here run their fixtures like any other.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect } from 'vitest';
import { temporaryFolder } from '../support/folders.js';
import { expectSameBits, relativeError } from '../support/numbers.js';
import { F32, openEngine, test } from './support/engine.js';
import { expectExact, OWN_PRODUCTS } from './support/exact.js';
import { fixture, SPARSE_FIXTURES } from './support/fixtures.js';
import { randomPrompt, writeRandomModel } from './support/random-models.js';

// In 16 bits, rounding swaps two close scores at some lengths, in llama.cpp too. In f32 it swaps none.
const F32_ERROR = 1e-5;

describe.each(SPARSE_FIXTURES)('$name, in f32', ({ path, ids, lengths, errorAt }) => {
  test.each([1, 7, 240])('selects the keys that transformers does, in chunks of %i', async (size) => {
    const { cold } = await openEngine(path, F32);
    for (const length of lengths)
      expect(errorAt(length, await cold(ids.slice(0, length), size))).toBeLessThan(F32_ERROR);
  });

  test.each([41, 42, 43])('after reuse that ends within a block, at %i', async (end) => {
    const { cache, cold, finish } = await openEngine(path, F32);
    const expected = await cold(ids);
    cache.clear();
    const other = [...ids.slice(0, end), ...ids.slice(end, 60).map((id) => id ^ 1)];
    const first = cache.open(other, { checkpoints: [end] });
    await finish(first, other);
    first.close();
    const second = cache.open(ids);
    expect(second.length).toBe(end);
    const logits = await finish(second, ids);
    expect(errorAt(150, logits)).toBeLessThan(F32_ERROR);
    if (OWN_PRODUCTS) expectSameBits(logits, expected);
  });

  test('with keys in q8_0 and values in q5_1, it is nearer than attending to every key', async () => {
    const { cold } = await openEngine(path, { keyType: 'q8_0', valueType: 'q5_1' });
    expect(errorAt(150, await cold(ids))).toBeLessThan(0.03);
    const dense = await openEngine(withBudget(path, 2048), F32);
    expect(errorAt(150, await dense.cold(ids))).toBeGreaterThan(0.05);
  });
});

/** A copy of a file, with the first bytes of one setting changed. `skip` is the size of its type and length. */
function changed(path: string, key: string, skip: number, value: number) {
  const bytes = readFileSync(path);
  bytes.writeUInt32LE(value, bytes.indexOf(key) + key.length + skip);
  const copy = join(temporaryFolder(), 'model.gguf');
  writeFileSync(copy, bytes);
  return copy;
}

const withBudget = (path: string, keys: number) => changed(path, 'indexer.top_k', 4, keys);

test("the indexers are read, also with a budget larger than llama.cpp's cache", async () => {
  const indexersOf = async (name: 'qwen4exp' | 'deepseek32') =>
    (await openEngine(withBudget(fixture(name).path, 2048))).layers.flatMap(({ indexer }) => indexer ?? []);
  expect(await indexersOf('qwen4exp')).toMatchObject([
    { kind: 'qsa', heads: 16, dim: 32, blockSize: 4, topBlocks: 512, invFreq: { length: 8 } },
  ]);
  expect(await indexersOf('deepseek32')).toEqual(
    Array(3).fill({ kind: 'dsa', heads: 32, dim: 128, topK: 2048 }),
  );
});

test("n-grams reach back across passes and stop at an end token, as they do in llama.cpp's one pass", async () => {
  const { cold } = await openEngine(fixture('qwen4exp').path, F32);
  for (const prompt of [
    [5, 6, 7, 8],
    [5, 2, 7, 8],
    [5, 6, 2, 8],
    [2, 2, 7, 2],
  ])
    expect(relativeError(await cold(prompt, 1), await cold(prompt))).toBeLessThan(F32_ERROR);
});

describe("GLM's layers that share a selection", () => {
  test('are read', async () => {
    const { layers } = await openEngine(await writeRandomModel('glm', 4));
    expect(layers.map(({ indexer, sparse }) => indexer?.kind ?? sparse)).toEqual(['dsa', true, 'dsa', true]);
  });

  test.skipIf(!OWN_PRODUCTS)('give the same bits in any pass', async () =>
    expectExact(await writeRandomModel('glm', 4), randomPrompt(70, 1)),
  );
});
