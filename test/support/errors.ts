import { expect } from 'vitest';
import { PagewiseError } from '../../lib/index.js';

export function thrownBy(action: () => unknown) {
  try {
    action();
  } catch (error) {
    return error;
  }
  return expect.unreachable('nothing was thrown');
}

/** `kind` is TypeError, RangeError or the code of a PagewiseError. */
export function expectError(action: () => unknown, kind: string | ErrorConstructor, message?: RegExp) {
  const error = thrownBy(action);
  expect(error).toBeInstanceOf(typeof kind === 'string' ? PagewiseError : kind);
  if (typeof kind === 'string') expect(error).toHaveProperty('code', kind);
  if (message) expect((error as Error).message).toMatch(message);
}
