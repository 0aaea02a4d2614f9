// Writes the texts of an automaton over code points as the bytes of a string.
import type { Builder } from '../grammar/builder.js';
import {
  type CharSet,
  charSet,
  codeOf,
  includes,
  intersection,
  LAST_CODE_POINT,
  without,
} from '../grammar/char-set.js';
import { addCharacter, addCodes, type Digit } from '../grammar/characters.js';
import { END } from '../grammar/grammar.js';
import { memo } from '../grammar/memo.js';
import type { TextState } from './text-automaton.js';

export interface Quoting {
  /** It stands before and after the text. */
  quote: string;
  /** Whether it has JSON's escapes. */
  escapes: boolean;
  /** Whether each value has only one spelling, as the items of a set must. */
  isCanonical?: boolean;
  /** What the text must not contain, since nothing can escape it. */
  forbidden?: readonly string[];
  /** Whether a line break or a tab may also stand as it is. */
  allowsBreaks?: boolean;
}

export const JSON_QUOTING: Quoting = { quote: '"', escapes: true };

const ESCAPED = Array.from([...Array(32).keys(), 0x22, 0x27, 0x5c], (code) => String.fromCharCode(code));
/** Nobody writes a plain letter as `\u0061`, and a small model would lose its way there. */
const MAY_BE_HEX = charSet('\0-\x1f\x7f-\ud7ff\ue000-\uffff');
const PAIRS = 0x10000;

/** The text between the quotes. */
export function escaped(text: string, { escapes, quote }: Quoting): string {
  if (!escapes) return text;
  const json = JSON.stringify(text).slice(1, -1);
  return quote === "'"
    ? json.replace(/\\.|'/g, (found) => (found === "'" ? "\\'" : found === '\\"' ? '"' : found))
    : json;
}

export class Strings {
  readonly #builder: Builder;
  readonly #characters = new Map<string, number>();

  constructor(builder: Builder) {
    this.#builder = builder;
  }

  /**
   * The rule for a text from `low` to `high` code points long, and its closing quote. It ends in a state that has
   * `matched`, or in any that may end if that is left out.
   */
  rule(states: readonly TextState[], low: number, high: number, quoting: Quoting, matched?: string): number {
    const builder = this.#builder;
    // A node is a state, and the length so far up to `low`.
    const nodes: { state: TextState; length: number; at: number; sources: number[] }[] = [];
    const numbers = new Map<number, number>();
    const nodeOf = (index: number, length: number) =>
      memo(numbers, length * states.length + index, () => {
        return (
          nodes.push({ state: states[index] as TextState, length, at: builder.state(), sources: [] }) - 1
        );
      });
    const moves: [from: number, set: CharSet, to: number][] = [];
    /** How many characters each node is from the nearest end. */
    const distances = new Map<number, number>();
    nodeOf(0, 0);
    for (const [from, { state, length, at }] of nodes.entries()) {
      builder.budget.spend(2 * state.moves.length);
      if (length === low && state.matched !== undefined && state.matched === (matched ?? state.matched)) {
        distances.set(from, 0);
        builder.text(at, quoting.quote, END);
      }
      for (const [set, index] of state.moves) {
        const to = nodeOf(index, Math.min(length + 1, low));
        nodes[to]?.sources.push(from);
        moves.push([from, set, to]);
      }
    }
    for (const [node, distance] of distances)
      for (const source of nodes[node]?.sources ?? []) memo(distances, source, () => distance + 1);
    if ((distances.get(0) ?? Infinity) > high) return builder.state();

    const at = (node: number) => nodes[node]?.at as number;
    for (const [from, set, to] of moves) {
      const distance = distances.get(to);
      if (distance === undefined) continue;
      // A character is allowed only if the rest of the pattern still has room after it.
      const counted = high === Infinity ? at(from) : builder.count(at(from), high - distance);
      const [first = 0, last = 0] = set[0] ?? [];
      if (set.length === 1 && first > 0x2f && last < 0x7f && !includes(set, 0x5c))
        builder.bytes(counted, first, last, at(to));
      else builder.call(counted, this.#character(set, quoting), at(to));
    }
    return at(0);
  }

  #character(set: CharSet, quoting: Quoting): number {
    const { escapes, isCanonical, allowsBreaks, quote } = quoting;
    const builder = this.#builder;
    builder.budget.spend(set.length / 2);
    return memo(this.#characters, `${escapes && quote} ${isCanonical} ${allowsBreaks} ${set}`, () => {
      const rule = builder.state();
      const mustEscape = charSet(`${allowsBreaks && !isCanonical ? '\0-\b\v-\x1f' : '\0-\x1f'}\\${quote}`);
      addCharacter(builder, rule, escapes ? without(set, mustEscape) : set, END);
      if (!escapes) return rule;
      const texts = ESCAPED.filter((text) => includes(set, codeOf(text)))
        .map((text) => escaped(text, quoting))
        .filter(({ length }) => length > 1);
      builder.texts(rule, !isCanonical && includes(set, codeOf('/')) ? [...texts, '\\/'] : texts, END);
      if (!isCanonical) this.#addHex(builder.text(rule, '\\u'), set);
      return rule;
    });
  }

  /** What follows `\u`. A surrogate comes only as half of a pair. */
  #addHex(from: number, set: CharSet): void {
    const builder = this.#builder;
    const hex = (base: number, offset = 0, before = ''): Digit => ({
      base,
      spell(state, first, last, to) {
        const at = before ? builder.texts(state, [`${before}d`, `${before}D`]) : state;
        const letters = Array.from({ length: last - first + 1 }, (_, index) =>
          (offset + first + index).toString(16),
        );
        for (const [lowest, highest] of charSet(letters.join('') + letters.join('').toUpperCase()))
          builder.bytes(at, lowest, highest, to);
      },
    });
    addCodes(builder, from, intersection(set, MAY_BE_HEX), Array(4).fill(hex(16)), END);
    const pairs = intersection(set, [[PAIRS, LAST_CODE_POINT]]).map(
      ([first, last]) => [first - PAIRS, last - PAIRS] as const,
    );
    const digits = [hex(4, 8), hex(16), hex(16), hex(4, 12, '\\u'), hex(16), hex(16)];
    addCodes(builder, builder.texts(from, ['d', 'D']), pairs, digits, END);
  }
}
