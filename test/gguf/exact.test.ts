// On x86, the bits of a model's logits depend only on its tokens.
import { describe, expect, onTestFinished } from 'vitest';
import { loadModel, type ModelOptions } from '../../lib/gguf/index.js';
import { estimateBytes } from '../../lib/index.js';
import { DiskStore } from '../../lib/store/index.js';
import { temporaryFolder } from '../support/folders.js';
import { expectSameBits } from '../support/numbers.js';
import { F32, openEngine, test } from './support/engine.js';
import { expectExact, OWN_PRODUCTS } from './support/exact.js';
import { FIXTURES } from './support/fixtures.js';
import { randomModel, randomPrompt, writeModel, writeRandomModel } from './support/random-models.js';
import { giveType, TUNED_TYPES } from './support/weight-types.js';

async function quantisedExperts() {
  const { metadata, tensors } = randomModel('wide', 0);
  giveType(
    tensors,
    TUNED_TYPES.find(({ name }) => name === 'Q4_K'),
  );
  return writeModel(metadata, tensors);
}

describe.skipIf(!OWN_PRODUCTS)('logits have the same bits', () => {
  test.each(FIXTURES)('in any pass, with $name', ({ path, ids }) => expectExact(path, ids));

  test.each(['gptOss', 'mla', 'mamba'] as const)('in any pass, with %s', async (name) =>
    expectExact(await writeRandomModel(name), randomPrompt(70, 1)),
  );

  test.each([
    ...FIXTURES.slice(1).map(({ name, path }) => ({ name, pathOf: async () => path })),
    { name: 'experts in Q4_K', pathOf: quantisedExperts },
  ])('when preempted, and restored from a store, with $name', async ({ pathOf }) => {
    const [path, folder, { ids }] = [await pathOf(), temporaryFolder(), FIXTURES[0]];
    const { layers, cold } = await openEngine(path, { ...F32, ...OWN_PRODUCTS });
    const load = async (options: ModelOptions) => {
      const model = await loadModel(path, { ...F32, ...OWN_PRODUCTS, threads: 1, ...options });
      onTestFinished(() => model.close());
      return model;
    };

    const small = await load({ maxBytes: 2 * estimateBytes({ layers, ...F32 }, 150, 1) });
    expect(small.info.inexactBecause).toBeUndefined();
    const generate = async (length: number) => {
      const reply = small.generate(ids.slice(0, length), {
        maxTokens: 150 - length,
        scope: `${length}`,
        logprobs: 0,
      });
      const logprobs = [];
      for await (const token of reply) logprobs.push([token, reply.logprobs.logprob]);
      return logprobs;
    };
    const starts = [1, 2, 3, 4, 5, 6];
    const together = await Promise.all(starts.map(generate));
    expect(small.stats().preemptions).toBeGreaterThan(0);
    expect(together[5]).toHaveLength(144);
    for (const [i, length] of starts.entries()) expect(await generate(length)).toEqual(together[i]);

    const first = await load({ store: new DiskStore(folder), chunkTokens: 9 });
    await first.logits(ids.slice(0, 100));
    await first.close();
    const second = await load({ store: new DiskStore(folder) });
    expectSameBits(await second.logits(ids), await cold(ids));
    expect(second.stats().store.restoredTokens).toBe(100);
  });
});
