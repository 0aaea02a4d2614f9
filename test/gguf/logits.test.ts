// The fixtures against transformers, pass by pass.
import { describe, expect } from 'vitest';
import { KV_TYPES } from '../../lib/layer-types.js';
import { expectSameBits } from '../support/numbers.js';
import { openEngine, test } from './support/engine.js';
import { FIXTURES, fixture } from './support/fixtures.js';

describe.each(FIXTURES)('$name', ({ path, ids, lengths, expectLogits }) => {
  test('alone', async () => {
    const { cold } = await openEngine(path);
    for (const length of lengths) expectLogits(length, await cold(ids.slice(0, length)));
  });

  test('on two threads', async () => {
    const { cache, pass } = await openEngine(path, {}, 2);
    const sequence = cache.open([]);
    await pass([sequence, ids.slice(0, 64), false]);
    expectLogits(65, (await pass([sequence, [ids[64]]]))[0]);
  });

  test.each([1, 7, 33])('in chunks of at most %i', async (size) => {
    const { cache, pass } = await openEngine(path);
    const sequence = cache.open([]);
    for (const length of lengths) {
      while (length - sequence.length > size)
        await pass([sequence, ids.slice(sequence.length, sequence.length + size), false]);
      expectLogits(length, (await pass([sequence, ids.slice(sequence.length, length)]))[0]);
    }
  });

  test('packed, in rows of equal and of unequal length, of which only some want logits', async () => {
    const { cache, pass, unpackedBecause } = await openEngine(path);
    expect(unpackedBecause).toBeUndefined();
    const sequences = Array.from({ length: 4 }, (_, i) => cache.open([], { scope: `${i}` }));
    // Where each sequence is after each pass. The order of the rows changes too.
    for (const [round, ends] of [
      [1, 9, 31, 9],
      [9, 30, 63, 64],
      [31, 31, 64, 65],
      [64, 64, 65, 99],
      [65, 65, 150, 100],
    ].entries()) {
      const order = round % 2 === 0 ? [0, 1, 2, 3] : [2, 0, 3, 1];
      const logits = await pass(
        ...order.map((i) => [
          sequences[i],
          ids.slice(sequences[i].length, ends[i]),
          lengths.includes(ends[i]),
        ]),
      );
      for (const [row, i] of order.entries()) {
        if (lengths.includes(ends[i])) expectLogits(ends[i], logits[row]);
        else expect(logits[row]).toBeUndefined();
      }
    }
    cache.audit();
  });

  test('after reuse from a checkpoint, with the bits of a cold run', async () => {
    const { cache, pass } = await openEngine(path);
    const [shared, rest] = [ids.slice(0, 70), ids.slice(70, 100)];
    const first = cache.open(ids, { checkpoints: [70] });
    await pass([first, shared]);
    const [expected] = await pass([first, rest]);
    first.close();

    const second = cache.open([...shared, ids[70] ^ 1]);
    expect(second.reuse.reused).toBe(70);
    const [logits] = await pass([second, rest]);
    expectLogits(100, logits);
    expectSameBits(logits, expected);
  });

  test('a pass that fails changes nothing, and the next one runs', async () => {
    const { cache, pass, vocabSize } = await openEngine(path);
    const [good, bad] = [cache.open([]), cache.open([])];
    await pass([good, ids.slice(0, 9)]);
    await expect(pass([good, ids.slice(9, 31)], [bad, [vocabSize]])).rejects.toThrow(/invalid token/);
    await expect(pass([good, Array(257).fill(1)])).rejects.toThrow(/at most 256 tokens/);
    expect([good.length, bad.length]).toEqual([9, 0]);
    expectLogits(31, (await pass([good, ids.slice(9, 31)]))[0]);
  });
});

test('every KV type runs, and a wider one is closer', async () => {
  const { path, ids, errorAt } = fixture('qwen35');
  const errors: Record<string, number> = {};
  for (const type of KV_TYPES) {
    const { cold } = await openEngine(path, { keyType: type, valueType: type });
    errors[type] = errorAt(150, await cold(ids));
  }
  for (const [wider, narrower] of [
    ['f32', 'f16'],
    ['f16', 'bf16'],
    ['q8_0', 'q5_0'],
    ['q8_0', 'q5_1'],
    ['q5_0', 'q4_0'],
    ['q5_1', 'q4_1'],
  ]) {
    expect(errors[wider], `${wider} and ${narrower}`).toBeLessThan(errors[narrower]);
  }
  // Four bits keep a value to about a tenth of its size.
  expect(Math.max(...Object.values(errors))).toBeLessThan(0.1);
});

test("a recurrent state is stored under llama.cpp's version", async () => {
  expect((await openEngine(fixture('qwen35').path)).format).toMatch(/^gguf, llama\.cpp \d+\.\d+/);
  expect((await openEngine(fixture('llama').path)).format).toBe('gguf');
});
