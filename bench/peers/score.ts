// Chooses which of pagewise's results is compared with which peer's in a row, once all are timed.
import type { Size } from './rows.js';

export interface Result {
  name: string;
  /** pagewise's type, or the fastest of the peer's settings. */
  setting: string;
  /** Milliseconds. */
  minimum: number;
  /** Missing for a peer that was too slow to be timed again. */
  median?: number;
  /** Relative L2 error against float64. */
  error: number;
  /** pagewise's share of the peak rate of the instructions that it multiplies with. */
  ofLimit?: number;
  /** A peer's milliseconds in each of its settings, from before the race. */
  tried?: Record<string, number>;
}

export interface Row {
  workload: string;
  size: Size;
  pagewise: Result[];
  peers: Result[];
  /** Why each of the other peers could not run the row. */
  refusals: Record<string, string>;
}

export interface Score {
  workload: string;
  size: Size;
  entry: Result;
  rival: Result;
  /** The rival's time over the entry's. */
  speedUp: number;
  /** No type of this size was as accurate as the rival, so the entry is the most accurate one. */
  lessAccurate: boolean;
  /** pagewise's fastest type of this size, whatever its error. */
  fastest: Result;
}

// Two kernels that round the same tensors to the same type differ by less than this.
const SAME_ERROR = 1.01;

const least = (results: Result[], field: 'minimum' | 'error'): Result | undefined =>
  results.toSorted((a, b) => a[field] - b[field])[0];

/** The fastest peer, against pagewise's fastest type that is no less accurate. Nothing if no peer ran. */
export function score({ workload, size, pagewise, peers }: Row): Score | undefined {
  const rival = least(peers, 'minimum');
  if (rival === undefined) return undefined;
  const accurate = pagewise.filter(({ error }) => error <= rival.error * SAME_ERROR);
  const entry = least(accurate, 'minimum') ?? least(pagewise, 'error');
  const fastest = least(pagewise, 'minimum');
  if (entry === undefined || fastest === undefined) return undefined;
  const speedUp = rival.minimum / entry.minimum;
  return { workload, size, entry, rival, speedUp, lessAccurate: accurate.length === 0, fastest };
}

export function geometricMean(ratios: number[]): number {
  return Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
}
