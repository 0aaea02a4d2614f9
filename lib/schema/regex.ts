// Reads a `pattern`. V8 never runs one, since it backtracks, and a client could make that take for ever.
import { type AST, RegExpParser } from '@eslint-community/regexpp';
import type { Budget } from '../grammar/budget.js';
import {
  ANY_CHARACTER,
  type CharSet,
  charSet,
  codeOf,
  complement,
  LAST_CODE_POINT,
  type Range,
  union,
} from '../grammar/char-set.js';
import { memo } from '../grammar/memo.js';

/** It may match anywhere in a text. */
export type Regex =
  | { kind: 'set'; set: CharSet }
  | { kind: 'sequence' | 'choice'; items: readonly Regex[] }
  | { kind: 'repeat'; item: Regex; min: number; max: number }
  | { kind: 'ahead'; item: Regex; isNegated: boolean }
  | { kind: 'boundary'; isNegated: boolean }
  | { kind: 'start' };

const MAX_LENGTH = 20_000;
const MAX_DEPTH = 100;
/** For trying a Unicode property on every code point. */
const PROPERTY_STEPS = 100_000;

export const oneOf = (set: CharSet): Regex => ({ kind: 'set', set });
export const sequence = (...items: Regex[]): Regex => ({ kind: 'sequence', items });
export const ahead = (item: Regex, isNegated = false): Regex => ({ kind: 'ahead', item, isNegated });
export const literal = (text: string): Regex => ({
  kind: 'sequence',
  items: Array.from(text, (character) => oneOf([[codeOf(character), codeOf(character)]])),
});

export const START: Regex = { kind: 'start' };
const ANY = oneOf([[0, LAST_CODE_POINT]]);
export const FINISH = ahead(ANY, true);
export const ANY_TEXT: Regex = { kind: 'repeat', item: ANY, min: 0, max: Infinity };
export const exactly = (texts: Iterable<string>): Regex =>
  sequence(START, { kind: 'choice', items: Array.from(texts, literal) }, FINISH);

export const WORD = charSet('a-zA-Z0-9_');
export const SPACE = charSet('\t-\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff');
const NAMED = {
  digit: charSet('0-9'),
  word: WORD,
  space: SPACE,
  any: complement(charSet('\n\r\u2028\u2029')),
};

/** Why a pattern cannot be used. */
export class Unreadable extends Error {}

const properties = new Map<string, CharSet>();

/** V8 has Unicode's tables, and the parser has checked that `name` is only a property's name. */
function lookUpProperty(name: string): CharSet {
  let test: RegExp;
  try {
    test = new RegExp(`\\p{${name}}`, 'u');
  } catch {
    throw new Unreadable(`this version of Node does not know the property ${name}`);
  }
  const ranges: Range[] = [];
  for (const [first, last] of ANY_CHARACTER) {
    for (let code = first; code <= last; code++)
      if (test.test(String.fromCodePoint(code))) ranges.push([code, code]);
  }
  return union(ranges);
}

export class RegexReader {
  readonly #budget: Budget;
  readonly #paidFor = new Set<string>();

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  /** As with the flag `u`, or without it if the pattern is valid only so. */
  read(source: string): Regex {
    if (source.length > MAX_LENGTH)
      throw new Unreadable(`it is longer than the limit of ${MAX_LENGTH} characters`);
    this.#budget.spend(4 * source.length);
    for (const unicode of [true, false]) {
      let pattern: AST.Pattern;
      try {
        pattern = new RegExpParser({ ecmaVersion: 2024 }).parsePattern(source, 0, source.length, { unicode });
      } catch {
        continue;
      }
      const regex = this.#choice(pattern, 0);
      if (unicode) return regex;
      // Without the flag, a character past U+FFFF counts as two. No text may have one, so that the two ways agree.
      const pair = sequence(ANY_TEXT, oneOf([[0x10000, LAST_CODE_POINT]]));
      return sequence(START, ahead(pair, true), ANY_TEXT, regex);
    }
    throw new Unreadable('it is not an ECMAScript regular expression');
  }

  #choice({ alternatives }: { alternatives: AST.Alternative[] }, depth: number): Regex {
    if (depth > MAX_DEPTH) throw new Unreadable(`it is nested more than the limit of ${MAX_DEPTH} deep`);
    const items = alternatives.map(
      ({ elements }): Regex => ({
        kind: 'sequence',
        items: elements.map((element) => this.#element(element, depth + 1)),
      }),
    );
    return items.length === 1 ? (items[0] as Regex) : { kind: 'choice', items };
  }

  #element(node: AST.Element, depth: number): Regex {
    switch (node.type) {
      case 'Group':
      case 'CapturingGroup':
        return this.#choice(node, depth);
      case 'Quantifier':
        return { kind: 'repeat', item: this.#element(node.element, depth), min: node.min, max: node.max };
      case 'Assertion':
        if (node.kind === 'lookbehind') throw new Unreadable('it looks behind');
        if (node.kind === 'lookahead') return ahead(this.#choice(node, depth), node.negate);
        if (node.kind === 'word') return { kind: 'boundary', isNegated: node.negate };
        return node.kind === 'start' ? START : FINISH;
      default:
        if (/^\\[AZz]$/.test(node.raw))
          throw new Unreadable(`${node.raw} is an anchor in Python, but a letter in ECMAScript. Use ^ or $`);
        return oneOf(this.#set(node));
    }
  }

  #set(node: AST.Node): CharSet {
    if (node.type === 'Character') return [[node.value, node.value]];
    if (node.type === 'CharacterClassRange') return [[node.min.value, node.max.value]];
    let set: CharSet;
    if (node.type === 'CharacterClass') set = union(node.elements.flatMap((element) => this.#set(element)));
    else if (node.type !== 'CharacterSet') throw new Unreadable('it refers back to a group');
    else if (node.kind !== 'property') set = NAMED[node.kind];
    else set = this.#property(node.value ? `${node.key}=${node.value}` : node.key);
    this.#budget.spend(set.length);
    return 'negate' in node && node.negate ? complement(set) : set;
  }

  #property(name: string): CharSet {
    // The budget is charged even if the property is cached, so that a refusal does not depend on earlier requests.
    if (!this.#paidFor.has(name)) this.#budget.spend(PROPERTY_STEPS);
    this.#paidFor.add(name);
    return memo(properties, name, () => lookUpProperty(name));
  }
}

/** A text's length in code points is from `low` to `high`, and `regex` matches it. */
export interface SizedRegex {
  regex: Regex;
  low: number;
  high: number;
}

/**
 * Takes the count out of `^x{m,n}$` and `^(?=x{m,n}$)…`. A grammar counts a string's length as it goes, while a
 * pattern would need states for each count.
 */
export function takeOutLength(regex: Regex): SizedRegex {
  const none = { regex, low: 0, high: Infinity };
  const [start, second, ...rest] = regex.kind === 'sequence' ? regex.items : [];
  if (start !== START || !second) return none;
  const inner = second.kind === 'ahead' && !second.isNegated ? second.item : undefined;
  const [run, ...after] = inner?.kind === 'sequence' ? inner.items : [second, ...rest];
  if (run?.kind !== 'repeat' || run.item.kind !== 'set' || after.pop() !== FINISH) return none;
  // Zod's host name has `(?=.{1,253}\.?$)`. Leaving out the dot loses only the longest names that end with one.
  if (!after.every((item) => inner && item.kind === 'repeat' && item.min === 0 && item.max === 1))
    return none;
  const whole = sequence({ ...run, min: 0, max: Infinity }, ...after, FINISH);
  return {
    regex: inner ? sequence(START, ahead(whole), ...rest) : sequence(START, whole),
    low: run.min,
    high: run.max,
  };
}
