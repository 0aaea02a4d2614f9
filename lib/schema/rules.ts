// A schema as plain logic. Each keyword is a rule, and a rule with a `type` says nothing of other types' values.
import type { Decimal } from './decimal.js';
import type { Regex } from './regex.js';

export const TYPES = ['object', 'array', 'string', 'number', 'boolean', 'null'] as const;
export type Type = (typeof TYPES)[number];
export type Scalar = string | number | boolean | null;

/** For `minLength` and its like. A grammar has states for each count up to a minimum. */
export const MAX_MINIMUM = 50_000;

export const typeOfScalar = (value: Scalar) => (value === null ? 'null' : typeof value) as Type;

export type Meaning =
  | { kind: 'all' | 'any' | 'one'; rules: Rule[] }
  | { kind: 'not'; rule: Rule }
  | { kind: 'types'; types: readonly Type[] }
  | { kind: 'values'; values: ReadonlySet<Scalar> }
  /** Of a number, or of the size of anything else. Both ends are allowed. */
  | { kind: 'range'; type: Type; low: number; high: number }
  | { kind: 'step'; type: 'number'; step: Decimal }
  | { kind: 'fractional'; type: 'number' }
  /** A format's regex leaves out some valid texts, so a text fails the format only if it fails `mark`. */
  | { kind: 'text'; type: 'string'; regex: Regex; must: boolean; format?: { mark: Regex } }
  | { kind: 'items'; type: 'array'; first: readonly Rule[]; rest: Rule | undefined }
  | { kind: 'unique'; type: 'array' }
  | {
      kind: 'properties';
      type: 'object';
      listed: ReadonlyMap<string, Rule>;
      patterns: readonly [Regex, Rule][];
      others: Rule | undefined;
      /** Whether the schema names its keys. Then no others are written, unless `others` asks for them. */
      namesKeys: boolean;
    }
  | { kind: 'required'; type: 'object'; keys: readonly string[] }
  | { kind: 'names'; type: 'object'; rule: Rule }
  | { kind: 'unenforceable'; type: Type | undefined; reason: string };

/** `path` names the keyword, for errors. */
export type Rule = Meaning & { id: number; path: string };
export type RuleOf<Kind extends Rule['kind']> = Rule & { kind: Kind };

/** Rules that all hold for one value. None of them is of the kind 'all'. */
export type Term = readonly Rule[];

export const keyOfTerm = (term: Term) => `${term.map(({ id }) => id).sort()}`;

export function ofKind<Kind extends Rule['kind']>(rules: Term, kind: Kind): RuleOf<Kind>[] {
  return rules.filter((rule): rule is RuleOf<Kind> => rule.kind === kind);
}

let lastId = 0;

export function ruleAt<Given extends Meaning>(path: string, meaning: Given) {
  return Object.assign(meaning, { id: ++lastId, path });
}

export const NOTHING = ruleAt('', { kind: 'any', rules: [] });

/** If the object has this key, its value fits `rule`. */
export function propertyRule(path: string, key: string, rule: Rule): Rule {
  const listed = new Map([[key, rule]]);
  return ruleAt(path, {
    kind: 'properties',
    type: 'object',
    listed,
    patterns: [],
    others: undefined,
    namesKeys: false,
  });
}

export const requiredRule = (path: string, keys: readonly string[]): Rule =>
  ruleAt(path, { kind: 'required', type: 'object', keys });

export const rangeRule = (path: string, type: Type, low: number, high = Infinity): Rule =>
  ruleAt(path, { kind: 'range', type, low, high });
