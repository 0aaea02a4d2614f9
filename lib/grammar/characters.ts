// Spells one character of a set, as UTF-8 or as hexadecimal digits.
import type { Builder } from './builder.js';
import { ANY_CHARACTER, type CharSet, intersection, LAST_CODE_POINT, type Range } from './char-set.js';
import { memo } from './memo.js';

/** One digit of a code: how many values it has, and how to spell a range of them. */
export interface Digit {
  base: number;
  spell(from: number, first: number, last: number, to: number): void;
}

/** The numbers in `set`, as these digits, the highest first. Digits that allow the same rest share a state. */
export function addCodes(
  builder: Builder,
  from: number,
  set: CharSet,
  digits: readonly Digit[],
  to: number,
): void {
  const states = new Map<string, number>();
  function add(state: number, ranges: CharSet, place: number): number {
    const unit = digits.slice(place + 1).reduce((product, { base }) => product * base, 1);
    const rests = new Map<number, Range[]>();
    for (const [first, last] of ranges) {
      for (let digit = Math.floor(first / unit); digit * unit <= last; digit++) {
        const rest: Range = [Math.max(first - digit * unit, 0), Math.min(last - digit * unit, unit - 1)];
        memo(rests, digit, () => []).push(rest);
      }
    }
    builder.budget.spend(ranges.length + rests.size);
    const runs: { first: number; last: number; next: number }[] = [];
    for (const [digit, rest] of rests) {
      const next =
        unit === 1 ? to : memo(states, `${place} ${rest}`, () => add(builder.state(), rest, place + 1));
      const run = runs.at(-1);
      if (run?.next === next && run.last === digit - 1) run.last = digit;
      else runs.push({ first: digit, last: digit, next });
    }
    for (const { first, last, next } of runs) digits[place]?.spell(state, first, last, next);
    return state;
  }
  add(from, set, 0);
}

/** For each length in bytes: its code points, and the fixed bits of its first byte. */
const UTF8: [Range, number][] = [
  [[0, 0x7f], 0],
  [[0x80, 0x7ff], 0xc0],
  [[0x800, 0xffff], 0xe0],
  [[0x10000, LAST_CODE_POINT], 0xf0],
];

export function addCharacter(builder: Builder, from: number, set: CharSet, to: number): void {
  const digit = (bits: number): Digit => ({
    base: 64,
    spell: (state, first, last, next) => builder.bytes(state, bits + first, bits + last, next),
  });
  const spelled = intersection(set, ANY_CHARACTER);
  for (const [more, [range, bits]] of UTF8.entries()) {
    const digits = [digit(bits), ...Array<Digit>(more).fill(digit(0x80))];
    addCodes(builder, from, intersection(spelled, [range]), digits, to);
  }
}
