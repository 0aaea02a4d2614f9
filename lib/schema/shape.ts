import { ofKind, type Rule, type Scalar, type Term, type Type } from './rules.js';

/** One way to meet a term: a single type, and rules that leave no choice of schema. */
export interface Shape {
  readonly type: Type;
  /** If given, these are all its values, and they fit the rest of the shape. */
  readonly values: ReadonlySet<Scalar> | undefined;
  /** Of a number, or of the size of anything else. */
  readonly low: number;
  readonly high: number;
  /** Each is about this type. */
  readonly rules: Term;
  /** Rules that it has yet to be made to fail, with the keyword that asks for that. */
  readonly rivals: readonly [rival: Rule, cause: Rule][];
  /** Whether a keyword has named its type or its values. */
  readonly isTyped: boolean;
}

/** The keys that an object's rules name, in the order in which they are written. */
export function namedKeys(rules: Term): Set<string> {
  return new Set([
    ...ofKind(rules, 'properties').flatMap(({ listed, namesKeys }) => (namesKeys ? [...listed.keys()] : [])),
    ...ofKind(rules, 'required').flatMap(({ keys }) => keys),
  ]);
}

export const requiredKeys = (rules: Term) => new Set(ofKind(rules, 'required').flatMap(({ keys }) => keys));

/**
 * Whether keys are written that no rule names or matches. JSON Schema allows them by default, but a model that may
 * invent keys does so.
 */
export function takesAnyKey(rules: Term): boolean {
  const all = ofKind(rules, 'properties');
  return all.some(({ others }) => others) || !all.some(({ namesKeys }) => namesKeys);
}
