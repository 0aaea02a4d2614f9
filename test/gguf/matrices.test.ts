// pagewise's products with weights, in whole models. With isa 'portable' they are llama.cpp's.
import { describe, expect, vi } from 'vitest';
import * as cacheSize from '../../lib/model/cache-size.js';
import { expectSameBits, relativeError } from '../support/numbers.js';
import { F32, openEngine, test } from './support/engine.js';
import { expectExact, OWN_PRODUCTS } from './support/exact.js';
import { randomModel, randomPrompt, writeModel } from './support/random-models.js';
import { giveType, OTHER_TYPES, TUNED_TYPES } from './support/weight-types.js';

const prompt = randomPrompt(110, 2);

/** One dense layer, and one of experts. */
function modelOf(type: (typeof TUNED_TYPES)[number]) {
  const { metadata, tensors } = randomModel('wide', 0);
  giveType(tensors, type);
  return writeModel(metadata, tensors);
}

describe.skipIf(!OWN_PRODUCTS)('with weights in', () => {
  test.each([...TUNED_TYPES, ...OTHER_TYPES])(
    "$name, logits are close to llama.cpp's, and their bits depend only on the tokens",
    async (type) => {
      const path = await modelOf(type);
      const own = await openEngine(path, { ...F32, ...OWN_PRODUCTS });
      const llama = await openEngine(path, { ...F32, isa: 'portable' });
      for (const length of [1, 5, 40]) {
        const start = prompt.slice(0, length);
        expect(relativeError(await own.cold(start), await llama.cold(start))).toBeLessThan(0.03);
      }
      await expectExact(path, prompt);
    },
  );

  test('a file that does not fit in memory, logits have the same bits', async () => {
    const path = await modelOf(TUNED_TYPES.find(({ name }) => name === 'Q4_K'));
    const expected = await (await openEngine(path, OWN_PRODUCTS)).cold(prompt);
    const memory = vi.spyOn(cacheSize, 'packableBytes').mockReturnValueOnce(2 ** 17);
    const paged = await openEngine(path, OWN_PRODUCTS);
    expect(memory).toHaveBeenCalled();
    expectSameBits(await paged.cold(prompt, 3), expected);
  });
});

test('a model says when llama.cpp keeps the products', async () => {
  const { inexactBecause } = await openEngine(await modelOf(TUNED_TYPES[0]), { isa: 'portable' });
  expect(inexactBecause).toMatch(/llama\.cpp multiplies the weights.*'portable'/);
});
