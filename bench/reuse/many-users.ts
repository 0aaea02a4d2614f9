// Replays traffic at several budgets, beside LRU and a cache with no limit.
import { startRecording } from '../results/recorder.js';
import type { Column } from '../results/table.js';
import { verdict } from '../verdict.js';
import { type Curve, WITH_LRU } from './curves.js';
import { LAYOUTS, type Layout, TOKEN_BYTES } from './layouts.js';
import { computedByLru } from './lru.js';
import { computedByPagewise } from './replay.js';
import { lengthOf, type Traffic } from './request.js';

/** By budget, the most tokens to compute, as a multiple of the fewest. */
export const TARGETS = new Map([
  [1.1, 1.5],
  [1.5, 1.1],
]);
/** A mean within this factor of its target, or of LRU's, is a tie. */
const TIE = 1.01;
const PAGE_TOKENS = 16;
const NO_LIMIT = 2 ** 40;

const sumOver = (seeds: Traffic[], count: (traffic: Traffic) => number): number =>
  seeds.reduce((sum, traffic) => sum + count(traffic), 0);

function bytesFor({ requests, bytesNeeded }: Traffic, { stateBytes }: Layout, budget: number): number {
  const longest = requests.reduce(
    (most, { prompt, reply }) => Math.max(most, lengthOf([...prompt, ...reply])),
    0,
  );
  // With few users, a small budget would not hold the longest request while it runs.
  const leastBytes = (longest + PAGE_TOKENS) * TOKEN_BYTES + 3 * stateBytes;
  return Math.round(Math.max(leastBytes, budget * bytesNeeded(TOKEN_BYTES, stateBytes)));
}

/** The mean of the prompt tokens that are computed, over one kind of traffic's seeds. */
export function meanComputed(
  seeds: Traffic[],
  layout: Layout,
  budget: number,
  by = computedByPagewise,
): number {
  const computed = (traffic: Traffic) =>
    by(traffic.requests, layout, Math.min(NO_LIMIT, bytesFor(traffic, layout, budget)));
  return sumOver(seeds, computed) / seeds.length;
}

/** Prints the means as multiples of the fewest. Each kind has a traffic for each seed, and all have the same budgets. */
export function compareWithLru(id: string, kinds: Traffic[][], unit: string): Curve[] {
  const budgets = kinds[0]?.[0]?.budgets ?? [];
  const print = startRecording(id, [
    'Traffic          ',
    'Layout   ',
    ...budgets.map((budget): Column => [`${budget}${unit}`.padEnd(12), WITH_LRU]),
    'Targets',
    'Against LRU',
    ['Seconds', '{1}'],
  ]);
  return kinds.flatMap((seeds) => {
    const { name = '', hasTargets = false } = seeds[0] ?? {};
    const total =
      sumOver(seeds, ({ requests }) => lengthOf(requests.flatMap(({ prompt }) => prompt))) / seeds.length;
    return LAYOUTS.map((layout) => {
      const fewest = meanComputed(seeds, layout, Number.POSITIVE_INFINITY);
      const runs = budgets.map((budget) => {
        const start = performance.now();
        const ours = meanComputed(seeds, layout, budget);
        const seconds = (performance.now() - start) / 1000 / seeds.length;
        return { budget, ours, seconds, lru: meanComputed(seeds, layout, budget, computedByLru) };
      });
      const isWithinTargets = runs.every(
        ({ budget, ours }) => ours <= TIE * fewest * (TARGETS.get(budget) ?? Number.POSITIVE_INFINITY),
      );
      print([
        name,
        layout.name,
        ...runs.map(({ ours, lru }) => [ours / fewest, lru / fewest]),
        hasTargets ? verdict(isWithinTargets) : 'none',
        verdict(runs.every(({ ours, lru }) => ours <= TIE * lru)),
        Math.max(...runs.map(({ seconds }) => seconds)),
      ]);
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
