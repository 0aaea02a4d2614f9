import { setTimeout } from 'node:timers/promises';

export interface Contender {
  /** Milliseconds for one call. */
  run(): number | Promise<number>;
}

export interface Timing {
  minimum: number;
  median: number;
}

// Long enough for threads to wake and clocks to settle.
const PASS_MS = 100;

export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;
}

// The median, so that the minimum over passes is not one lucky call among thousands.
async function pass(contender: Contender): Promise<number> {
  const times: number[] = [];
  for (const end = performance.now() + PASS_MS; performance.now() < end; ) times.push(await contender.run());
  return median(times);
}

/** Contenders take turns, so that a noisy moment cannot favour one. The first pass only warms up. */
export async function race<Entry extends Contender>(
  contenders: Entry[],
  passes: number,
  pauseMs = 0,
): Promise<(Timing & { contender: Entry })[]> {
  const entries = contenders.map((contender) => ({ contender, times: [] as number[] }));
  for (let round = 0; round <= passes; round++) {
    for (const { contender, times } of entries) {
      await setTimeout(pauseMs);
      times.push(await pass(contender));
    }
  }
  return entries.map(({ contender, times }) => ({
    contender,
    minimum: Math.min(...times.slice(1)),
    median: median(times.slice(1)),
  }));
}
