// The fixtures against transformers, through `loadModel` and its process.
import { describe, expect, onTestFinished } from 'vitest';
import { loadModel, type ModelOptions } from '../../lib/gguf/index.js';
import { estimateBytes } from '../../lib/index.js';
import { DiskStore } from '../../lib/store/index.js';
import { collect } from '../onnx/support/models.js';
import { temporaryFolder } from '../support/folders.js';
import { F32, openEngine, test } from './support/engine.js';
import { FIXTURES } from './support/fixtures.js';

describe.each(FIXTURES)('$name', ({ name, path, ids, lengths, expectLogits }) => {
  async function load(options: ModelOptions) {
    const model = await loadModel(path, { threads: 1, ...options });
    onTestFinished(() => model.close());
    return model;
  }

  test('requests that run together, and then reuse each other', async () => {
    const model = await load({ chunkTokens: 50 });
    // One after another they take 12 passes. They cross a pipe, so on a busy machine they may well arrive so.
    let [round, passes] = [0, 12];
    while (passes >= 12 && ++round <= 20) {
      const before = model.stats().steps;
      const all = await Promise.all(
        lengths.map((length) => model.logits(ids.slice(0, length), { scope: `${round} ${length}` })),
      );
      for (const [i, length] of lengths.entries()) expectLogits(length, all[i]);
      passes = model.stats().steps - before;
    }
    expect(passes).toBeLessThan(12);

    expectLogits(150, await model.logits(ids, { scope: '1 100' }));
    expect(model.stats().reusedTokens).toBe(100);
  });

  test('after preemption', async () => {
    const { layers } = await openEngine(path);
    const model = await load({ ...F32, maxBytes: 2 * estimateBytes({ layers, ...F32 }, 150, 1) });
    const generate = (length: number) =>
      collect(model.generate(ids.slice(0, length), { maxTokens: 150 - length, scope: `${length}` }));
    const starts = [1, 2, 3, 4, 5, 6];
    const alone = [];
    for (const length of starts) alone.push(await generate(length));
    expect(model.stats().preemptions).toBe(0);

    expect(await Promise.all(starts.map(generate))).toEqual(alone);
    expect(model.stats().preemptions).toBeGreaterThan(0);
    expect(model.stats().liveBytes).toBe(0);
    expectLogits(150, await model.logits(ids, { scope: '6' }));
  });

  test('after a restart from a store', async () => {
    const folder = temporaryFolder();
    const first = await load({ modelId: name, store: new DiskStore(folder) });
    await first.logits(ids.slice(0, 100));
    await first.close();

    const second = await load({ modelId: name, store: new DiskStore(folder) });
    expectLogits(150, await second.logits(ids));
    expect(second.stats()).toMatchObject({ computedTokens: 50, store: { restoredTokens: 100, failures: 0 } });
  });
});
