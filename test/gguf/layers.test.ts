// What is read from a graph. Each load also compares the hooked graph with llama.cpp's own.
import { expect } from 'vitest';
import { bytesOf, sizeOf } from '../../lib/gguf/convert/writer.js';
import { expectSameBits, normals, relativeError } from '../support/numbers.js';
import { F32, openEngine, test } from './support/engine.js';
import { fixture } from './support/fixtures.js';
import { randomModel, randomPrompt, writeModel, writeRandomModel } from './support/random-models.js';

const open = async (...model: Parameters<typeof writeRandomModel>) =>
  openEngine(await writeRandomModel(...model), F32);

test('windows and shared KV', async () => {
  const { layers } = await openEngine(fixture('gemma4').path);
  expect(layers.map(({ window }) => window)).toEqual([24, 24, undefined, 24, 24, undefined]);
  expect(layers.map(({ sharesKvWith }) => sharesKvWith)).toEqual([undefined, undefined, undefined, 1, 1, 2]);
});

test('recurrent layers between those that attend', async () => {
  const { layers } = await openEngine(fixture('qwen35').path);
  expect(layers.map((layer) => 'stateBytes' in layer)).toEqual([true, true, true, false]);
});

test('softcap, sinks and MLA', async () => {
  expect((await open('gemma2')).layers).toMatchObject([{ softcap: 2, window: 4096 }, { softcap: 2 }]);
  expect((await open('gptOss')).layers).toMatchObject([
    { sinks: { length: 4 }, window: 24 },
    { sinks: { length: 4 } },
  ]);
  expect((await open('mla', 1)).layers).toMatchObject([
    { queryHeads: 4, kvHeads: 1, keyDim: 40, valueDim: 32, valueInKey: true, rope: { offset: 32 } },
  ]);
});

test("Llama 4's chunks", async () => {
  const { layers } = await open('llama4', 4);
  expect(layers.map(({ attentionChunk }) => attentionChunk)).toEqual([8192, 8192, 8192, undefined]);
});

test('a layer without a rotation, among others that have one, is shifted as it is', async () => {
  const { layers } = await open('smolLm3', 4);
  expect(layers.map(({ rope }) => rope.invFreq[0])).toEqual([1, 1, 1, 0]);
});

test.each([
  { name: 'gemma2', blocks: 2, length: 4100, firstSeen: 4 },
  { name: 'llama4', blocks: 4, length: 8200, firstSeen: 8192 },
] as const)('$name sees back to token $firstSeen of $length', async ({ name, blocks, length, firstSeen }) => {
  // The last layer sees everything, so its output is made zero.
  const { metadata, tensors } = randomModel(name, blocks);
  const output = tensors.find((tensor) => tensor.name === `blk.${blocks - 1}.attn_output.weight`);
  output.data = () => [new Uint8Array(sizeOf(output))];
  const { cold } = await openEngine(await writeModel(metadata, tensors));
  const prompt = randomPrompt(length, 1);
  const changedAt = (at: number) => cold(prompt.with(at, prompt[at] ^ 1));
  const logits = await cold(prompt);
  expectSameBits(await changedAt(firstSeen - 1), logits);
  expect(await changedAt(firstSeen)).not.toEqual(logits);
});

test.each(['gptOss', 'mla', 'mamba'] as const)(
  '%s gives the same packed and token by token',
  async (name) => {
    const { cache, cold, pass, unpackedBecause } = await open(name);
    expect(unpackedBecause).toBeUndefined();
    const prompts = [randomPrompt(40, 1), randomPrompt(40, 2), randomPrompt(45, 3)];
    const sequences = prompts.map(() => cache.open([]));
    await pass(...prompts.map((prompt, i) => [sequences[i], prompt.slice(0, -3), false]));
    const packed = await pass(...prompts.map((prompt, i) => [sequences[i], prompt.slice(-3)]));
    for (const [i, prompt] of prompts.entries()) {
      const alone = cache.open([]);
      for (const token of prompt.slice(0, -1)) await pass([alone, [token], false]);
      expect(relativeError(packed[i], (await pass([alone, prompt.slice(-1)]))[0])).toBeLessThan(1e-5);
      // Earlier tokens do matter.
      expect(relativeError(packed[i], await cold(prompt.slice(-9)))).toBeGreaterThan(1e-3);
    }
  },
);

// With one layer, a key depends only on its token and position, so a shift is exact.
test.each(['llama', 'llama3', 'yarn', 'mla'] as const)(
  'shifted keys of %s are those of a cold run',
  async (name) => {
    const { cache, cold, finish } = await open(name, 1);
    const [start, dropped, kept] = [randomPrompt(10, 1), randomPrompt(150, 2), randomPrompt(60, 3)];
    const prompt = [...start, ...kept, 7];
    const expected = await cold(prompt);
    await cold([...start, ...dropped, ...kept]);
    const logits = await finish(cache.open(prompt, { shift: { minRun: 32 } }), prompt);
    expect(cache.stats().shiftedTokens).toBeGreaterThanOrEqual(32);
    // llama.cpp computes its angles in f32.
    expect(relativeError(logits, expected)).toBeLessThan(1e-4);
  },
);

test("sequences do not share a pass where llama.cpp's own graph would mix them", async () => {
  expect((await open('plamo2', 1)).unpackedBecause).toMatch(/change each other's results/);
});

test('LongRoPE is limited to the length that its short frequencies are for', async () => {
  expect((await open('longRope')).contextLength).toBe(4096);
  expect((await open('llama')).contextLength).toBe(32768);
});

test.each([
  ['alibi', /layer 0 uses ALiBi/],
  ['bidirectional', /layer 0 has a mask that is neither causal, a window nor chunks/],
  ['cogVlm', /computes logits for every token/],
  ['oddHeads', /layers\[0\]\.keyDim must be a multiple of 8/],
] as const)('%s is refused', async (name, reason) => {
  await expect(open(name)).rejects.toMatchObject({
    code: 'UNSUPPORTED',
    message: expect.stringMatching(reason),
  });
});

test('a value that is not finite fails its pass inside the graph, and the next pass runs', async () => {
  const { metadata, tensors } = randomModel('llama', 1);
  const [embeddings] = tensors;
  tensors.push({ ...embeddings, name: 'output.weight' });
  const weights = normals(sizeOf(embeddings) / 4, 1);
  // Token 0 alone gives values that are not finite.
  embeddings.data = () => [bytesOf(weights.fill(Number.NaN, 0, embeddings.shape[0]))];
  const { cache, cold, pass } = await openEngine(await writeModel(metadata, tensors));
  const expected = await cold([1, 2]);
  const sequence = cache.open([]);
  await expect(pass([sequence, [1, 0]])).rejects.toThrow(/must be finite/);
  expectSameBits((await pass([sequence, [1, 2]]))[0], expected);
});

test("a model is refused where its attention is not that of llama.cpp's own graph", async () => {
  // llama.cpp rounds queries to f16, which cannot hold these, while pagewise keeps them in f32.
  const { metadata, tensors } = randomModel('llama', 3);
  const queries = tensors.find(({ name }) => name === 'blk.1.attn_q.weight');
  queries.data = () => [bytesOf(normals(sizeOf(queries) / 4, 1).map((value) => 1e6 * value))];
  await expect(openEngine(await writeModel(metadata, tensors))).rejects.toMatchObject({
    code: 'UNSUPPORTED',
    message: expect.stringContaining('the attention of layer 1'),
  });
});
