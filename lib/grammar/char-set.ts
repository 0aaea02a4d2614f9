// Sets of code points.

export type Range = readonly [first: number, last: number];
/** In ascending order, and no two touch. */
export type CharSet = readonly Range[];

export const LAST_CODE_POINT = 0x10ffff;
/** All that UTF-8 can spell, which leaves out the surrogates. */
export const ANY_CHARACTER: CharSet = [
  [0, 0xd7ff],
  [0xe000, LAST_CODE_POINT],
];

export function union(ranges: readonly Range[]): CharSet {
  const merged: [number, number][] = [];
  for (const [first, last] of ranges.toSorted((a, b) => a[0] - b[0])) {
    const previous = merged.at(-1);
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else merged.push([first, last]);
  }
  return merged;
}

export function complement(set: CharSet): CharSet {
  const gaps: Range[] = [];
  let next = 0;
  for (const [first, last] of set) {
    if (first > next) gaps.push([next, first - 1]);
    next = last + 1;
  }
  return next > LAST_CODE_POINT ? gaps : [...gaps, [next, LAST_CODE_POINT]];
}

export const without = (set: CharSet, other: CharSet) => complement(union([...complement(set), ...other]));
export const intersection = (set: CharSet, other: CharSet) => without(set, complement(other));

export const codeOf = (character: string) => character.codePointAt(0) as number;

/** From a list such as `a-z_`. A dash that comes last stands for itself. */
export function charSet(list: string): CharSet {
  const ranges = list.matchAll(/(.)(?:-(.))?/gsu);
  return union(Array.from(ranges, ([, first = '', last = first]) => [codeOf(first), codeOf(last)]));
}

export function includes(set: CharSet, code: number): boolean {
  let [low, high] = [0, set.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    const range = set[middle] as Range;
    if (code < range[0]) high = middle;
    else if (code > range[1]) low = middle + 1;
    else return true;
  }
  return false;
}
