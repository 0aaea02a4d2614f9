// The README's own example downloads a model, so test/download runs it.
import { expect, test } from 'vitest';
import { runExample } from './support/readme.js';

test("the core's example runs as written", () => {
  expect(runExample('pagewise', 'docs/guides/forward-pass.md')).toBe('cold 0\ndiverged 3\n');
});
