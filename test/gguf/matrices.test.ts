// With plain AVX2, pagewise multiplies Q4_0, Q4_K and Q8_0 weights itself. Any other set leaves them to llama.cpp.
import { describe, expect } from 'vitest';
import { sizeOf } from '../../lib/gguf/convert/writer.js';
import { capabilities, KvCache } from '../../lib/index.js';
import { expectSameBits, generator, relativeError } from '../support/numbers.js';
import { F32, openEngine, test } from './support/engine.js';
import { randomModel, randomPrompt, writeModel } from './support/random-models.js';

function hasPlainAvx2() {
  if (!capabilities().isas.includes('avx2')) return false;
  const layers = [{ queryHeads: 1, kvHeads: 1, keyDim: 32 }];
  const cache = new KvCache({ layers, isa: 'avx2', valueType: 'i8' });
  const [{ kernel }] = cache.explain();
  cache.close();
  return !kernel.includes('vpdpbusd');
}

// Any bytes are valid codes. A block starts with these scales in f16, which make its weights about 0.05.
const TYPES = [
  { name: 'Q4_0', type: { id: 2, blockValues: 32, blockBytes: 18 }, scales: [0x2000] },
  { name: 'Q4_K', type: { id: 12, blockValues: 256, blockBytes: 144 }, scales: [0x0800, 0x1380] },
  { name: 'Q8_0', type: { id: 8, blockValues: 32, blockBytes: 34 }, scales: [0x1000] },
];

describe.skipIf(!hasPlainAvx2()).each(TYPES)('$name', ({ type, scales }) => {
  function quantisedModel() {
    const { metadata, tensors } = randomModel('wide', 2);
    const next = generator(1);
    for (const tensor of tensors.filter(({ shape }) => shape.length === 2)) {
      tensor.type = type;
      const words = Uint16Array.from(
        { length: sizeOf(tensor) / 2 },
        (_, i) => scales[i % (type.blockBytes / 2)] ?? next() * 2 ** 16,
      );
      tensor.data = () => [new Uint8Array(words.buffer)];
    }
    return writeModel(metadata, tensors);
  }
  const prompt = randomPrompt(130, 2);

  test("logits differ from llama.cpp's only by the rounding of the inputs", async () => {
    const path = await quantisedModel();
    const own = await openEngine(path, { ...F32, isa: 'avx2' });
    const llama = await openEngine(path, { ...F32, isa: 'portable' });
    for (const length of [1, 5, 130]) {
      const start = prompt.slice(0, length);
      expect(relativeError(await own.cold(start), await llama.cold(start))).toBeLessThan(0.03);
    }
  });

  test('logits have the same bits in any chunks, on any threads, packed and after reuse', async () => {
    const path = await quantisedModel();
    const expected = await (await openEngine(path, { isa: 'avx2' })).cold(prompt);
    const engine = await openEngine(path, { isa: 'avx2' }, 2);
    for (const chunkTokens of [1, 7, 101]) expectSameBits(await engine.cold(prompt, chunkTokens), expected);

    const other = randomPrompt(9, 3);
    const resumed = engine.cache.open(prompt);
    expect(resumed.length).toBeGreaterThan(100);
    const [, logits] = await engine.pass(
      [engine.cache.open(other), other],
      [resumed, prompt.slice(resumed.length)],
    );
    expectSameBits(logits, expected);
  });
});
