import { describe, expect, test } from 'vitest';
import { KvCache } from '../../lib/index.js';
import { inChild } from '../support/child.js';
import { normals, relativeError } from '../support/numbers.js';
import { referenceAttention } from '../support/reference.js';

describe.runIf(process.platform === 'linux')('with 3 GiB of address space', () => {
  const capped = { addressKib: 3 * 2 ** 20 };

  test('a failed allocation is OUT_OF_MEMORY, and the step can go on', async () => {
    const result = await inChild(async ({ KvCache, attentionSync }) => {
      const codeOf = async (call) =>
        (
          await Promise.resolve()
            .then(call)
            .catch((error) => error)
        ).code;
      const layer = { queryHeads: 4096, kvHeads: 1, keyDim: 1024, valueDim: 8 };
      const reservation = await codeOf(() => new KvCache({ layers: [layer], maxBytes: 2 ** 34 }));

      // Untouched arrays take address space alone. One more of this size does not fit.
      const tokens = 80;
      const q = new Float32Array(tokens * 4096 * 1024);
      const oneShot = await codeOf(() =>
        attentionSync({ queryHeads: 1, kvHeads: 1, keyDim: 8, q: q.subarray(0, 8), k: q, v: q }),
      );
      const cache = new KvCache({ layers: [layer], maxBytes: 2 ** 20 });
      const sequence = cache.open([]);
      const step = cache.begin([{ sequence, tokens: new Int32Array(tokens) }]);
      const kv = { k: new Float32Array(tokens * 1024), v: new Float32Array(tokens * 8) };
      const copy = await codeOf(() => step.attend(0, { q, ...kv }));
      step.store(0, kv);
      step.commit();
      cache.audit();
      return [reservation, oneShot, copy, sequence.length];
    }, capped);
    expect(result).toEqual(['OUT_OF_MEMORY', 'OUT_OF_MEMORY', 'OUT_OF_MEMORY', 80]);
  });

  test('sizes past the limits are refused by name, before anything is allocated for them', async () => {
    const messages = await inChild(({ KvCache, attentionSync, estimateBytes }) => {
      const layer = { queryHeads: 1, kvHeads: 1, keyDim: 8 };
      const cacheOf = (fields) => new KvCache({ layers: [{ ...layer, ...fields }], maxBytes: 2 ** 28 });
      const x = new Float32Array(8);
      const beginOn = (cache, tokens) =>
        cache.begin([{ sequence: cache.open([]), tokens: new Int32Array(tokens) }]);
      return [
        () => new KvCache({ layers: Array(5000).fill(layer) }),
        () => cacheOf({ queryHeads: 2 ** 30 }),
        () => cacheOf({ keyDim: 2 ** 30 }),
        () => cacheOf({ sinks: new Float32Array(2 ** 27) }),
        () => cacheOf({ indexer: { kind: 'dsa', heads: 1, dim: 8, topK: 2 ** 30 } }),
        () => new KvCache({ layers: [{ stateBytes: 2 ** 33 }] }),
        () => cacheOf().open(new Uint8Array(2 ** 28 + 1)),
        () => estimateBytes({ layers: [layer] }, 2 ** 29),
        () => attentionSync({ ...layer, valueDim: 2 ** 30, q: x, k: x, v: x }),
        () => beginOn(cacheOf({ queryHeads: 4096, valueDim: 1024 }), 10_000).attendSync(0, { q: x }),
        () => beginOn(cacheOf({ kvHeads: 4096, queryHeads: 4096, keyDim: 1024 }), 10 ** 7),
      ].map((call) => {
        try {
          return call();
        } catch (error) {
          return error.message.split(/ must|:/)[0];
        }
      });
    }, capped);
    expect(messages).toEqual([
      'layers.length',
      'layers[0].queryHeads',
      'layers[0].keyDim',
      'layers[0].sinks.length',
      'layers[0].indexer.topK',
      'layers[0].stateBytes',
      'prompt.length',
      'tokens',
      'valueDim',
      'q',
      'the cache is full',
    ]);
  });
});

test('a million tokens are stored, attended and reused', async () => {
  const layer = { queryHeads: 2, kvHeads: 1, keyDim: 8 };
  const tokens = 2 ** 20;
  const [q, k, v] = [normals(16, 1).map((x) => 2 * x), normals(8 * tokens, 2), normals(8 * tokens, 3)];
  const prompt = new Int32Array(tokens).map((_, i) => i);
  using cache = new KvCache({ layers: [layer], keyType: 'f32', valueType: 'f32' });
  const first = cache.open(prompt);
  while (first.length < tokens) {
    const range = [8 * first.length];
    const chunk = first.nextChunk(100_000);
    range.push(range[0] + 8 * chunk.length);
    const step = cache.begin([{ sequence: first, tokens: chunk }]);
    step.store(0, { k: k.subarray(...range), v: v.subarray(...range) });
    step.commit();
  }
  first.close();

  const sequence = cache.open(prompt);
  expect(sequence.reuse).toMatchObject({ reason: 'hit', reused: tokens - 1 });
  const step = cache.begin([{ sequence, tokens: sequence.nextChunk(1) }]);
  const out = await step.attend(0, { q, k: k.subarray(-8), v: v.subarray(-8) });
  // The longest segment is one chain of 32,768 roundings, which add up as a random walk.
  const bound = Math.sqrt(32_768) * 2 ** -25;
  expect(relativeError(out, referenceAttention({ ...layer, q, k, v }))).toBeLessThan(bound);
  cache.audit();
});

test('memory stays flat over 100,000 requests', async () => {
  const [settled, last] = await inChild(
    async ({ KvCache }) => {
      const layer = { queryHeads: 1, kvHeads: 1, keyDim: 8 };
      const cache = new KvCache({
        layers: [layer, { ...layer, window: 8 }, { stateBytes: 64 }],
        maxBytes: 2 ** 20,
      });
      const x = new Float32Array(40 * 8).fill(1);
      const sizes = [];
      for (let request = 1; request <= 100_000; request++) {
        // New tenants, new endings and shared starts.
        const prompt = Array.from({ length: 40 }, (_, i) => (i < 20 ? request % 50 : request));
        const sequence = cache.open(prompt, { scope: request % 3 ? '' : `tenant ${request}` });
        const tokens = prompt.slice(sequence.length);
        const step = cache.begin([{ sequence, tokens }]);
        const q = x.subarray(0, 8 * tokens.length);
        await step.attend(0, { q, k: q, v: q });
        step.attendSync(1, { q, k: q, v: q });
        step.state(2, 0).next.fill(1);
        request % 7 ? step.commit() : step.abort();
        sequence.close();
        if (request % 1000 === 0) {
          globalThis.gc();
          sizes.push(process.memoryUsage.rss());
        }
      }
      cache.audit();
      return [Math.max(...sizes.slice(0, 40)), Math.min(...sizes.slice(-10))];
    },
    // V8's young generation would otherwise double now and then.
    { flags: ['--expose-gc', '--max-semi-space-size=1'] },
  );
  // One small allocation in each of the later requests would be 3 MB.
  expect(last - settled).toBeLessThan(2 ** 21);
});

test('V8 knows of the pages, and so collects forgotten caches', async () => {
  const made = await inChild(async ({ KvCache }) => {
    let collected = false;
    const registry = new FinalizationRegistry(() => {
      collected = true;
    });
    const forget = () => {
      const cache = new KvCache({ layers: [{ stateBytes: 2 ** 28 }] });
      cache.begin([{ sequence: cache.open([]), tokens: [1] }]);
      registry.register(cache, 0);
    };
    let count = 0;
    for (; !collected && count < 100; count++) {
      forget();
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
    return count;
  });
  expect(made).toBeLessThan(20);
});
