// Each expected text is what Python's Jinja 3.1 gives, set up as transformers does.
import { expect, test } from 'vitest';
import { parseTemplate } from '../../lib/jinja/template.js';
import CASES from './cases.json' with { type: 'json' };

const VARIABLES = {
  d: { b: 1, a: [true, null, "it's"], items: 'own' },
  s: ' a😀b,c ',
  people: [{ n: 'b', k: 1 }, { n: 'A', k: 0 }, { n: 'c' }],
};

test.each(Object.entries(CASES))('%s', (source, expected) => {
  expect(parseTemplate(source)(VARIABLES)).toBe(expected);
});

test.each([
  ["{{ raise_exception('No.') }}", 'No.'],
  ["{{ 'a' + d }}", 'a dict cannot be added to a string'],
  ['{{ s | nothing }}', 'no filter named nothing'],
  ['{{ s.constructor() }}', 'constructor cannot be called'],
  ['{{ range(10 ** 9) }}', 'at most 100000 items'],
])('%s fails', (source, message) => {
  expect(() => parseTemplate(source)(VARIABLES)).toThrow(message);
});
