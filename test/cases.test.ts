// Tensors recorded from transformers and gguf.
import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';
import { KvCache, type KvType } from '../lib/index.js';
import { listCases } from './support/cases.js';
import { describeEachIsa } from './support/isas.js';
import { concat, normals, relativeError, sliceTokens } from './support/numbers.js';
import { replay } from './support/replay.js';

const UNEVEN = [7, 1, 16, 3, 1, 29];
// Float64 itself is 6e-7 from the recorded outputs. Rounding K and V costs about 3e-4 in f16 and 3e-3 in bf16.
// A misplaced window or a dropped feature costs more than 1e-2.
const LIMITS = { f32: 3e-6, f16: 1e-3, bf16: 9e-3 };

const dense = listCases('attention').filter(({ description }) =>
  description.layers.every((layer) => !layer.indexer),
);
const [pretrained] = listCases('attention', fileURLToPath(new URL('fixtures/recording', import.meta.url)));

describeEachIsa((isa) => {
  describe.each(Object.entries(LIMITS))('%s', (type: KvType, limit) => {
    test.each(dense)('$name matches in uneven chunks', (recorded) => {
      for (const error of replay(recorded, { isa, keyType: type, valueType: type }, UNEVEN))
        expect(error).toBeLessThan(limit);
    });
  });

  // A pretrained model has large logits, which magnify the rounding of K.
  test.each([
    ['f32', 3e-6],
    ['f16', 1e-3],
    ['bf16', 1e-2],
    ['q8_0', 3e-2],
  ])('a pretrained model is reproduced in %s', (type: KvType, limit) => {
    const errors = replay(pretrained, { isa, keyType: type, valueType: type }, UNEVEN);
    expect(errors).toHaveLength(2);
    for (const error of errors) expect(error).toBeLessThan(limit);
  });

  test.each(['q8_0', 'q5_1', 'q5_0', 'q4_1', 'q4_0'] as const)(
    "%s holds ggml's values in as many bytes",
    (type) => {
      const [quant] = listCases('quant');
      const { data, shape } = quant.tensor('input');
      const [rows, columns] = shape;
      const cache = new KvCache({
        layers: [{ queryHeads: 1, kvHeads: 1, keyDim: columns }],
        isa,
        keyType: type,
        valueType: type,
      });
      const sequence = cache.open([]);
      const step = cache.begin([{ sequence, tokens: new Int32Array(rows) }]);
      step.store(0, { k: data as Float32Array, v: data as Float32Array });
      step.commit();
      // Adding zero makes the two zeros one.
      const values = (tensor: ArrayLike<number>) => Array.from(tensor, (value) => value + 0);
      const { k, v } = sequence.read(0);
      expect(values(k)).toEqual(values(quant.tensor(`${type}.dequantized`).data));
      expect(values(v)).toEqual(values(k));
      expect(cache.explain()[0].bytesPerToken).toBe(2 * quant.tensor(`${type}.bytes`).shape[1]);
    },
  );
});

describe.each(listCases('rope'))('$name', ({ description, tensor }) => {
  const { kvHeads, keyDim, layout, rotaryOffset, deltas } = description;
  const layer = {
    queryHeads: kvHeads,
    kvHeads,
    keyDim,
    rope: { invFreq: tensor('inv_freq').data, layout, offset: rotaryOffset },
  };
  const rotated = tensor('rotated').data as Float32Array;
  const tokens = rotated.length / (kvHeads * keyDim);
  const ids = (length: number, first: number) => Array.from({ length }, (_, i) => first + i);

  function fill(cache: KvCache, sequence, k: Float32Array) {
    const count = k.length / (kvHeads * keyDim);
    const step = cache.begin([{ sequence, tokens: sequence.nextChunk(count) }]);
    step.store(0, { k, v: k });
    step.commit();
  }

  // The turn depends only on the distance, so the keys may lie anywhere. A splice needs a whole page of them.
  test.each(deltas.map((delta, index) => [delta, index]))('keys moved by %i match', (delta, index) => {
    const cache = new KvCache({ layers: [layer], keyType: 'f32', valueType: 'f32' });
    const gap = (length: number) => new Float32Array(length * kvHeads * keyDim);
    const run = concat([rotated, normals(gap(32).length, 1)]);
    const before = Math.max(0, -delta);
    let sequence = cache.open([...ids(before, 1e6), ...ids(tokens + 32, 0)]);
    fill(cache, sequence, concat([gap(before), run]));
    if (delta < 0) {
      sequence.shift(0, before);
    } else {
      sequence = cache.open([...ids(delta, 2e6), ...ids(tokens + 33, 0)], { shift: { minRun: 32 } });
      fill(cache, sequence, gap(delta));
    }
    const { k, v } = sequence.read(0, before + delta, before + delta + tokens);
    // The models round angles to float32, which costs 3e-6 for the small distances and 5e-5 for the largest.
    expect(relativeError(k, tensor(`shifted.${index}`).data)).toBeLessThan(
      Math.abs(delta) > 100 ? 1e-4 : 6e-6,
    );
    expect(v).toEqual(sliceTokens(run, tokens + 32, 0, tokens));
    cache.close();
  });
});
