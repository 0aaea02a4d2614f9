// Replays traffic at several budgets, beside LRU and a cache with no limit.
import { startRecording } from '../results/recorder.js';
import type { Column } from '../results/table.js';
import { verdict } from '../verdict.js';
import { type Curve, WITH_LRU } from './curves.js';
import { LAYOUTS, TOKEN_BYTES } from './layouts.js';
import { computedByLru } from './lru.js';
import { computedByPagewise } from './replay.js';
import { lengthOf, type Traffic } from './request.js';

/** By budget, the most tokens to compute, as a multiple of the fewest. */
export const TARGETS = new Map([
  [1.1, 1.5],
  [1.5, 1.1],
]);
const PAGE_TOKENS = 16;
const NO_LIMIT = 2 ** 40;

/** Prints the prompt tokens computed, as multiples of the fewest. The traffics have the same budgets. */
export function compareWithLru(id: string, traffics: Traffic[], unit: string): Curve[] {
  const titles =
    traffics[0]?.budgets.map((budget): Column => [`${budget}${unit}`.padEnd(12), WITH_LRU]) ?? [];
  const print = startRecording(id, [
    'Traffic          ',
    'Layout   ',
    ...titles,
    'Targets',
    'Against LRU',
    ['Seconds', '{1}'],
  ]);
  return traffics.flatMap(({ name, requests, budgets, hasTargets, bytesNeeded }) => {
    const longest = requests.reduce(
      (most, { prompt, reply }) => Math.max(most, lengthOf([...prompt, ...reply])),
      0,
    );
    return LAYOUTS.map((layout) => {
      const fewest = computedByPagewise(requests, layout, NO_LIMIT);
      // With few users, a small budget would not hold the longest request while it runs.
      const leastBytes = (longest + PAGE_TOKENS) * TOKEN_BYTES + 3 * layout.stateBytes;
      const runs = budgets.map((budget) => {
        const maxBytes = Math.round(
          Math.max(leastBytes, budget * bytesNeeded(TOKEN_BYTES, layout.stateBytes)),
        );
        const start = performance.now();
        const ours = computedByPagewise(requests, layout, maxBytes);
        const seconds = (performance.now() - start) / 1000;
        return { budget, ours, seconds, lru: computedByLru(requests, layout, maxBytes) };
      });
      const isWithinTargets = runs.every(
        ({ budget, ours }) => ours <= fewest * (TARGETS.get(budget) ?? Number.POSITIVE_INFINITY),
      );
      print([
        name,
        layout.name,
        ...runs.map(({ ours, lru }) => [ours / fewest, lru / fewest]),
        hasTargets ? verdict(isWithinTargets) : 'none',
        verdict(runs.every(({ ours, lru }) => ours <= lru)),
        Math.max(...runs.map(({ seconds }) => seconds)),
      ]);
      const total = requests.reduce((sum, { prompt }) => sum + lengthOf(prompt), 0);
      return {
        traffic: name,
        layout: layout.name,
        budgets,
        pagewise: runs.map(({ ours }) => 1 - ours / total),
        lru: runs.map(({ lru }) => 1 - lru / total),
        unlimited: 1 - fewest / total,
      };
    });
  });
}
