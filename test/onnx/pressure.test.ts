import { expect, onTestFinished, test } from 'vitest';
import { estimateBytes } from '../../lib/index.js';
import { ModelFile } from '../../lib/onnx/graph/file.js';
import { planModel } from '../../lib/onnx/graph/plan.js';
import { loadModel } from '../../lib/onnx/index.js';
import { serveCrowd } from './support/crowd.js';
import { collect, F32, fixture, prompt } from './support/models.js';
import { Uncut } from './support/uncut.js';

/** A model whose cache has room for `sequences` of this length, and its uncut graph. */
async function cramped(name: string, tokens: number, sequences: number) {
  const { layers } = planModel(new ModelFile(fixture(name)));
  const maxBytes = sequences * estimateBytes({ layers, ...F32 }, tokens, 1);
  const model = await loadModel(fixture(name), { ...F32, maxBytes, threads: 1 });
  const uncut = await Uncut.load(fixture(name));
  onTestFinished(async () => {
    await Promise.all([model.close(), uncut.close()]);
  });
  return { model, uncut };
}

test.each(['llama', 'gemma2', 'lfm2'])(
  '200 requests from 16 clients, a quarter aborted, on a small cache: %s',
  async (name) => {
    const { model, uncut } = await cramped(name, 96, 4);
    // Ten conversations, in two groups that share a prefix.
    const prompts = Array.from({ length: 10 }, (_, i) => [
      ...prompt(21, i % 2),
      ...prompt(1 + 3 * i, 10 + i),
    ]);
    const expected: number[][] = [];
    for (const tokens of prompts) expected.push(await uncut.greedy(tokens, 46));
    const orders = Array.from({ length: 200 }, (_, i) => ({
      prompt: prompts[i % 10],
      maxTokens: i % 7 === 0 ? 4 : 46,
      abortAfter: i % 4 === 3 ? i % 3 : undefined,
    }));

    const outcomes = await serveCrowd(model, orders, 16);
    expect(outcomes).toEqual(
      orders.map(({ maxTokens, abortAfter }, i) => ({
        tokens: expected[i % 10].slice(0, abortAfter ?? maxTokens),
        failure: abortAfter === undefined ? undefined : 'ABORTED',
      })),
    );
    const stats = model.stats();
    expect(stats).toMatchObject({ liveBytes: 0, sequences: 0, running: 0, waiting: 0 });
    expect(stats.preemptions).toBeGreaterThan(0);
    expect(stats.peakBytes).toBeLessThanOrEqual(stats.maxBytes);
  },
);

test.each(['gemma2', 'qwen35'])(
  'the longest request that fits runs, and a longer one is refused: %s',
  async (name) => {
    const { model, uncut } = await cramped(name, 96, 1);
    const tokens = prompt(80, 1);
    expect(model.info.cacheLength).toBe(96);
    await expect(collect(model.generate(tokens, { maxTokens: 18 }))).rejects.toMatchObject({
      code: 'CACHE_FULL',
    });
    await expect(model.logits(prompt(97, 1))).rejects.toThrow(/needs 97 tokens .* can hold 96/);
    expect(model.stats().steps).toBe(0);

    const expected = await uncut.greedy(tokens, 17);
    expect(await Promise.all([1, 2].map(() => collect(model.generate(tokens))))).toEqual([
      expected,
      expected,
    ]);
  },
);
