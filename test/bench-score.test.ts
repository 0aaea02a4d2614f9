import { expect, test } from 'vitest';
import { rowsOf, TARGETED_ROWS, targetOf } from '../bench/peers/rows.js';
import { type Result, score } from '../bench/peers/score.js';
import { VIEWS } from '../lib/bench/views.js';

const result = (setting: string, minimum: number, error: number): Result => ({
  name: setting,
  setting,
  minimum,
  error,
});
const pagewise = [result('fine', 8, 1e-4), result('middle', 4, 1e-3), result('coarse', 2, 1e-2)];
const against = (...peers: Result[]) =>
  score({ workload: 'w', size: '16 bits', pagewise, peers, refusals: {} });

test.each([
  [1e-1, 'coarse', 3, false],
  [1e-3, 'middle', 1.5, false],
  [9e-4, 'fine', 0.75, false],
  [1e-7, 'fine', 0.75, true],
])('a fastest peer with an error of %d meets the %s type', (error, setting, speedUp, lessAccurate) => {
  expect(against(result('slow', 60, 1), result('quick', 6, error))).toMatchObject({
    entry: { setting },
    rival: { name: 'quick' },
    fastest: { setting: 'coarse' },
    speedUp,
    lessAccurate,
  });
});

test('a row that no peer ran has no score', () => {
  expect(against()).toBeUndefined();
});

test("the standard view's rows are those that have targets", () => {
  const targets = [...rowsOf(VIEWS.standard).rows].flatMap(([{ name }, sizes]) =>
    Array.from(sizes, (size) => targetOf(name, size)),
  );
  expect(targets).toEqual(Array(TARGETED_ROWS).fill(expect.any(Number)));
});
