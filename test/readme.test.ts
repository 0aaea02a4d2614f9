import { expect, test } from 'vitest';
import { runExample } from './support/readme.js';

test("the README's example runs as written", () => {
  expect(runExample('pagewise')).toBe('cold 0\ndiverged 3\n');
});
