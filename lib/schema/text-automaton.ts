// Makes one deterministic automaton over code points from all that a string has to match.
import type { Budget } from '../grammar/budget.js';
import { ANY_CHARACTER, type CharSet, includes, type Range, union } from '../grammar/char-set.js';
import { memo } from '../grammar/memo.js';
import { type Regex, Unreadable } from './regex.js';
import { type MachineState, RegexMachine } from './regex-machine.js';

const MAX_STEPS = 1_000_000;

export interface Condition {
  regex: Regex;
  /** Whether it has to match, or must not. If undefined, the automaton only reports which. */
  must: boolean | undefined;
}

export interface TextState {
  moves: [set: CharSet, state: number][];
  /** Undefined unless a text may end here. Then it has '1' or '0' for whether each condition matches. */
  matched: string | undefined;
}

/** Splits all characters into parts that no set divides. */
function partition(sets: readonly CharSet[], spend: (steps: number) => void): CharSet[] {
  const cuts = [...new Set([ANY_CHARACTER, ...sets].flat().flatMap(([first, last]) => [first, last + 1]))];
  spend((cuts.length * (sets.length + 8)) / 8);
  const parts = new Map<string, Range[]>();
  for (const [index, first] of cuts.sort((a, b) => a - b).entries()) {
    if (!includes(ANY_CHARACTER, first)) continue;
    const key = sets.map((set) => Number(includes(set, first))).join('');
    memo(parts, key, () => []).push([first, (cuts[index + 1] as number) - 1]);
  }
  return [...parts.values()];
}

/** The first state is the start. Some may lead to no end. */
export function determinize(conditions: readonly Condition[], budget: Budget): TextState[] {
  const limit = budget.spent + MAX_STEPS;
  function spend(steps: number): void {
    budget.spend(steps);
    if (budget.spent > limit)
      throw new Unreadable(`its automaton takes more than the limit of ${MAX_STEPS} steps`);
  }
  const machines = conditions.map(({ regex }) => new RegexMachine(regex, { spend }));
  const numbers = new Map<string, number>();
  const tuples: MachineState[][] = [];
  const numberOf = (tuple: MachineState[]) =>
    memo(numbers, `${tuple.map(({ id }) => id)}`, () => tuples.push(tuple) - 1);
  const breaks = (matches: boolean | undefined, index: number) =>
    matches !== undefined && conditions[index]?.must === !matches;

  // Equal sets get one number, since each letter of a literal is a set of its own.
  const setNumbers = new Map<CharSet, number>();
  const setsByText = new Map<string, number>();
  const sets: CharSet[] = [];
  const setNumber = (set: CharSet) =>
    memo(setNumbers, set, () => memo(setsByText, `${set}`, () => sets.push(set) - 1));
  const partitions = new Map<string, CharSet[]>();

  const states: TextState[] = [];
  numberOf(machines.map(({ start }) => start));
  for (const tuple of tuples) {
    const all = tuple.flatMap((state) => Array.from(state.sets, setNumber));
    spend(8 + all.length / 4);
    const used = [...new Set(all)].sort((a, b) => a - b);
    const parts = memo(partitions, `${used}`, () =>
      partition(
        used.map((set) => sets[set] as CharSet),
        spend,
      ),
    );
    const targets = new Map<number, CharSet[]>();
    for (const part of parts) {
      const [code] = part[0] as Range;
      const next = machines.map((machine, index) => machine.next(tuple[index] as MachineState, code));
      spend(1 + part.length / 4);
      if (!next.some(({ verdict }, index) => breaks(verdict, index)))
        memo(targets, numberOf(next), () => []).push(part);
    }
    const accepts = tuple.map((state) => state.accepts);
    states.push({
      moves: Array.from(targets, ([state, parts]) => [
        parts.length > 1 ? union(parts.flat()) : (parts[0] as CharSet),
        state,
      ]),
      matched: accepts.some(breaks) ? undefined : accepts.map(Number).join(''),
    });
  }
  return states;
}
