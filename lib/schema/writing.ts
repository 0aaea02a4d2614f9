// What the writers of objects and arrays need from the compiler of a whole schema.
import type { Builder } from '../grammar/builder.js';
import type { Logic } from './logic.js';
import type { Term } from './rules.js';
import type { Scalars } from './scalars.js';
import type { Shape } from './shape.js';
import type { Policy, Shapes } from './shapes.js';
import type { Quoting } from './strings.js';

export interface Notation {
  strings: Quoting;
  /** Whether keys have no quotes, as Gemma 4 writes them. */
  hasBareKeys: boolean;
  /** Whether keys may come in any order. */
  isUnordered: boolean;
  /** Whether Python's single quotes and its words for true, false and null are allowed too. */
  allowsPython: boolean;
}

export interface Writing {
  readonly builder: Builder;
  readonly logic: Logic;
  readonly shapes: Shapes;
  readonly scalars: Scalars;
  readonly policy: Policy;
  readonly notation: Notation;
  /** The rule for a term's values. It may not have its edges yet. */
  ruleOf(term: Term): number;
  /** Adds the shapes' values from `from` to `END`. `quoting` is not for the strings within them. */
  addValues(from: number, shapes: readonly Shape[], quoting: Quoting): void;
  /** Adds a mark such as a comma, with any blanks before it. */
  mark(from: number, text: string, to?: number): number;
  blanks(from: number, to?: number): number;
}

/** Each new member of a set is compared with all the earlier ones, so no more than this many are written. */
export const MAX_DISTINCT = 256;
