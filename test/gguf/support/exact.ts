import { expect } from 'vitest';
import { capabilities } from '../../../lib/index.js';
import { expectSameBits } from '../../support/numbers.js';
import { openEngine } from './engine.js';

const { isa } = capabilities();
/** The options under which pagewise multiplies the weights, also on a CPU with AMX. Undefined off x86. */
export const OWN_PRODUCTS = isa.startsWith('avx') ? { isa } : undefined;

/** The prompt's logits have the same bits in any chunks, on two threads, beside other rows and after reuse. */
export async function expectExact(path: string, prompt: number[]) {
  const expected = await (await openEngine(path, OWN_PRODUCTS)).cold(prompt);
  const { cache, cold, finish, pass, inexactBecause } = await openEngine(path, OWN_PRODUCTS, 2);
  expect(inexactBecause).toBeUndefined();
  for (const chunkTokens of [3, 37]) expectSameBits(await cold(prompt, chunkTokens), expected);

  cache.clear();
  const start = prompt.slice(0, -7);
  const first = cache.open(start);
  await finish(first, start);
  first.close();
  const resumed = cache.open(prompt);
  expect(resumed.length).toBe(start.length);
  const others = [cache.open([]), cache.open([])];
  await pass([others[0], [5, 6, 7, 8, 9]], [resumed, prompt.slice(-7, -2), false], [others[1], [1, 2]]);
  await pass([resumed, prompt.slice(-2, -1)]);
  const [, logits] = await pass([others[0], [3]], [resumed, prompt.slice(-1)]);
  expectSameBits(logits, expected);
}
