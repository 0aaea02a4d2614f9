// What the benchmarks' flags have in common. A list has commas between its values.
import * as check from '../lib/checks.js';

/** An option of `parseArgs` with a default. */
export const text = (fallback: string) => ({ type: 'string', default: fallback }) as const;

export const count = (flag: string, value: string): number => check.integer(flag, Number(value), 1);

export const counts = (flag: string, list: string): number[] =>
  list.split(',').map((value) => count(flag, value));

export const choices = <Choice extends string>(flag: string, list: string, known: readonly Choice[]) =>
  list.split(',').map((value) => check.oneOf(flag, value, known));
