// Quick questions about rules, which need no list of all the ways to meet them.
import type { Budget } from '../grammar/budget.js';
import { memo } from '../grammar/memo.js';
import { decimalOf, isMultiple } from './decimal.js';
import type { Regex } from './regex.js';
import { RegexMachine } from './regex-machine.js';
import {
  keyOfTerm,
  ofKind,
  type Rule,
  ruleAt,
  type Scalar,
  type Term,
  TYPES,
  type Type,
  typeOfScalar,
} from './rules.js';

/** Of schemas that apply to the same value, through `$ref`, `allOf` and the like. */
const MAX_DEPTH = 200;

/** Every value that fits has one of these types, and if it is a scalar, is one of these values. */
export interface Outline {
  types: readonly Type[];
  values: ReadonlySet<Scalar> | undefined;
}

const ANYTHING: Outline = { types: TYPES, values: undefined };
const isComposite = (type: Type) => type === 'object' || type === 'array';
const partsOf = (rule: Rule) => (rule.kind === 'not' ? [rule.rule] : 'rules' in rule ? rule.rules : []);

export class Logic {
  readonly budget: Budget;
  readonly #heights = new Map<Rule, number>();
  readonly #terms = new Map<Rule, Term>();
  readonly #outlines = new Map<Rule, Outline>();
  readonly #opposites = new Map<string, Rule>();
  readonly #machines = new Map<Regex, RegexMachine>();

  constructor(budget: Budget) {
    this.budget = budget;
  }

  /** The rules, with each 'all' replaced by its parts. Only a term's rules are safe to recurse on. */
  termOf(rules: readonly Rule[]): Term {
    const parts = rules.map((rule) =>
      memo(this.#terms, rule, () => {
        this.#heightOf(rule, new Set());
        return rule.kind === 'all' ? this.termOf(rule.rules) : [rule];
      }),
    );
    this.budget.spend(parts.reduce((sum, { length }) => sum + length / 4, 1));
    return parts.length === 1 ? (parts[0] as Term) : [...new Set(parts.flat())];
  }

  /** The same term always gets the same rule, or a recursive schema would give new terms for ever. */
  oppositeOf(term: Term, path: string): Rule {
    return memo(this.#opposites, keyOfTerm(term), () =>
      ruleAt(path, { kind: 'not', rule: ruleAt(path, { kind: 'all', rules: [...term] }) }),
    );
  }

  /** What an object's rules ask of this key's value. */
  termAtKey(rules: Term, key: string): Term {
    this.budget.spend(rules.length / 4);
    return this.termOf(
      ofKind(rules, 'properties').flatMap(({ listed, patterns, others }) => {
        const matching = patterns.filter(([regex]) => this.matches(regex, key)).map(([, rule]) => rule);
        const own = listed.get(key) ?? (matching.length > 0 ? undefined : others);
        return own ? [own, ...matching] : matching;
      }),
    );
  }

  /** What an array's rules ask of this item. */
  termAtIndex(rules: Term, index: number): Term {
    this.budget.spend(rules.length / 4);
    return this.termOf(ofKind(rules, 'items').flatMap(({ first, rest }) => first[index] ?? rest ?? []));
  }

  matches(regex: Regex, text: string): boolean {
    this.budget.spend(1);
    return memo(this.#machines, regex, () => new RegexMachine(regex, this.budget)).matches(text);
  }

  /** Whether a scalar fits a rule that is about its type. */
  holds(rule: Rule, value: Scalar): boolean {
    this.budget.spend(typeof value === 'string' ? 1 + value.length / 16 : 2);
    if (rule.kind === 'text') return this.matches(rule.regex, value as string) === rule.must;
    if (rule.kind === 'step') return isMultiple(decimalOf(value as number), rule.step);
    if (rule.kind === 'fractional') return !Number.isInteger(value);
    const size = typeof value === 'string' ? [...value].length : (value as number);
    return rule.kind !== 'range' || (size >= rule.low && size <= rule.high);
  }

  /** True only if no value fits all these rules. */
  isImpossible(term: Term): boolean {
    return this.outlineOf(term).types.length === 0;
  }

  outlineOf(term: Term): Outline {
    const outlines = term.map((rule) => memo(this.#outlines, rule, () => this.#outline(rule)));
    this.budget.spend(1 + term.length / 2);
    const types = TYPES.filter((type) => outlines.every((outline) => outline.types.includes(type)));
    const [fewest, ...others] = outlines
      .flatMap(({ values }) => values ?? [])
      .sort((a, b) => a.size - b.size);
    if (!fewest) return { types, values: undefined };
    if (others.length === 0) return { types, values: fewest };
    this.budget.spend((fewest.size * others.length) / 4);
    const values = [...fewest].filter((value) => others.every((other) => other.has(value)));
    const left = new Set(values.map(typeOfScalar));
    return { types: types.filter((type) => isComposite(type) || left.has(type)), values: new Set(values) };
  }

  #outline(rule: Rule): Outline {
    if (rule.kind === 'types') return { types: rule.types, values: undefined };
    if (rule.kind === 'values')
      return { types: [...new Set(Array.from(rule.values, typeOfScalar))], values: rule.values };
    if (rule.kind === 'not')
      return this.termOf([rule.rule]).length > 0 ? ANYTHING : { types: [], values: undefined };
    if (rule.kind !== 'any' && rule.kind !== 'one') return ANYTHING;
    const outlines = rule.rules.map((branch) => this.outlineOf(this.termOf([branch])));
    const types = TYPES.filter((type) => outlines.some((outline) => outline.types.includes(type)));
    if (!outlines.every(({ types, values }) => values || types.every(isComposite)))
      return { types, values: undefined };
    this.budget.spend(outlines.reduce((sum, { values }) => sum + (values?.size ?? 0) / 4, 0));
    return { types, values: new Set(outlines.flatMap(({ values = [] }) => [...values])) };
  }

  #heightOf(rule: Rule, above: Set<Rule>): number {
    if (above.has(rule)) throw new RangeError(`${rule.path} refers to itself without describing a value`);
    const height = memo(this.#heights, rule, () => {
      if (above.size > MAX_DEPTH) return Infinity;
      above.add(rule);
      const below = partsOf(rule).reduce((most, part) => Math.max(most, this.#heightOf(part, above)), 0);
      above.delete(rule);
      return below + 1;
    });
    if (height > MAX_DEPTH)
      throw new RangeError(
        `${rule.path} is combined with other schemas more than the limit of ${MAX_DEPTH} deep`,
      );
    return height;
  }
}
