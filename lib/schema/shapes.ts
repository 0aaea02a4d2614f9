// Multiplies out a term's choices into shapes. What a shape asks of its properties and items stays as terms.
import { memo } from '../grammar/memo.js';
import type { Logic } from './logic.js';
import { type Failures, failuresOf } from './negation.js';
import { rivalsAmong } from './rivals.js';
import { keyOfTerm, type Rule, type Scalar, type Term, TYPES, type Type, typeOfScalar } from './rules.js';
import { requiredKeys, type Shape } from './shape.js';

/** The most shapes that several choices may multiply into. A single `anyOf` may have any number of branches. */
const MAX_SHAPES = 512;
const TOO_MANY = `it makes more than the limit of ${MAX_SHAPES} combinations`;
const FEW_VALUES: Partial<Record<Type, Set<Scalar>>> = {
  boolean: new Set([true, false]),
  null: new Set([null]),
};

const EVERYTHING = TYPES.map(
  (type): Shape => ({
    type,
    values: FEW_VALUES[type],
    low: type === 'number' ? -Infinity : 0,
    high: Infinity,
    rules: [],
    rivals: [],
    isTyped: false,
  }),
);

export interface Policy {
  /** Called for a keyword that cannot be enforced. If it returns instead of throwing, the keyword is left out. */
  refuse(rule: Rule, reason: string): void;
  /** If false, `oneOf` is read as `anyOf`, and `not` is left out. */
  negates: boolean;
}

/** The parts of a shape that fail a rule. */
interface Failing extends Pick<Failures, 'isFree'> {
  shapes: Shape[];
}

const isChoice = ({ kind }: Rule) => kind === 'any' || kind === 'one';

export class Shapes {
  readonly #logic: Logic;
  readonly #policy: Policy;
  readonly #known = new Map<string, Shape[]>();
  readonly #rivals = new Map<string, [Rule, Rule[]][]>();

  constructor(logic: Logic, policy: Policy) {
    this.#logic = logic;
    this.#policy = policy;
  }

  /** Every value of each shape fits the term. */
  of(term: Term): Shape[] {
    return memo(this.#known, keyOfTerm(term), () => {
      const shapes = this.#meetAll(EVERYTHING, term).flatMap((shape) => this.#settle(shape));
      // A schema with `properties` and no `type` allows 1 and "a", but nobody who writes one wants those.
      const isMeant = ({ type, rules }: Shape) =>
        (type === 'object' || type === 'array') &&
        rules.some((rule) => (rule.kind === 'properties' ? rule.namesKeys : rule.kind === 'items'));
      const hasMeant = shapes.some((shape) => !shape.isTyped && isMeant(shape));
      return hasMeant ? shapes.filter((shape) => shape.isTyped || isMeant(shape)) : shapes;
    });
  }

  /** The part of a scalar's shape that has these values. */
  among(shape: Shape, values: ReadonlySet<Scalar>): Shape[] {
    const logic = this.#logic;
    const { type, low, high, rules, values: own } = shape;
    const [fewer, more] = own && own.size < values.size ? [own, values] : [values, own];
    logic.budget.spend(fewer.size / 4);
    const range = { kind: 'range', type, low, high, id: 0, path: '' } as const;
    const fits = (value: Scalar) =>
      more ? more.has(value) : [range, ...rules].every((rule) => logic.holds(rule, value));
    const left = [...fewer].filter((value) => typeOfScalar(value) === type && fits(value));
    return left.length > 0 ? [{ ...shape, values: new Set(left), isTyped: true }] : [];
  }

  #meetAll(given: Shape[], term: Term): Shape[] {
    let shapes = given;
    // Choices come last, when the plain keywords have ruled out what they can.
    for (const rule of [...term.filter((rule) => !isChoice(rule)), ...term.filter(isChoice)])
      shapes = this.#each(shapes, rule, (shape) => this.#meet(shape, rule));
    return shapes;
  }

  /** Splits each shape, unless that multiplies them too far. */
  #each(shapes: Shape[], cause: Rule, split: (shape: Shape) => Shape[]): Shape[] {
    const all: Shape[] = [];
    const splitTypes = new Set<Type>();
    let multiplied = 0;
    for (const shape of shapes) {
      const parts = split(shape);
      for (const part of parts) all.push(part);
      if (parts.length < 2 || shape.values) continue;
      if (splitTypes.has(shape.type)) multiplied += parts.length;
      splitTypes.add(shape.type);
      if (multiplied <= MAX_SHAPES) continue;
      this.#policy.refuse(cause, TOO_MANY);
      return shapes;
    }
    return all;
  }

  #meet(shape: Shape, rule: Rule): Shape[] {
    const logic = this.#logic;
    logic.budget.spend(1 + (shape.rules.length + shape.rivals.length) / 16);
    if ('type' in rule && rule.type !== undefined && rule.type !== shape.type) return [shape];
    const branch = (from: Shape, branch: Rule) => this.#narrow(from, logic.termOf([branch]));
    switch (rule.kind) {
      case 'any':
      case 'one': {
        if (rule.kind === 'any' || !this.#policy.negates)
          return rule.rules.flatMap((one) => branch(shape, one));
        const branches = memo(this.#rivals, `${rule.id} ${shape.type}`, () =>
          rivalsAmong(rule.rules, shape.type, logic),
        );
        return branches.flatMap(([one, rivals]) => branch(this.#against(shape, rivals, rule), one));
      }
      case 'not':
        return [this.#against(shape, this.#policy.negates ? [rule.rule] : [], rule)];
      case 'types':
        return rule.types.includes(shape.type) ? [{ ...shape, isTyped: true }] : [];
      case 'values':
        return logic.outlineOf([rule]).types.includes(shape.type) ? this.among(shape, rule.values) : [];
      case 'unenforceable':
        this.#policy.refuse(rule, rule.reason);
        return [shape];
    }
    if (shape.values)
      return this.among(shape, new Set([...shape.values].filter((value) => logic.holds(rule, value))));
    if (rule.kind !== 'range') return [{ ...shape, rules: [...shape.rules, rule] }];
    const [low, high] = [Math.max(shape.low, rule.low), Math.min(shape.high, rule.high)];
    return low <= high ? [{ ...shape, low, high }] : [];
  }

  /** Meets the term, and drops objects that plainly cannot be written, before they multiply. */
  #narrow(shape: Shape, term: Term): Shape[] {
    const logic = this.#logic;
    if (!logic.outlineOf(term).types.includes(shape.type)) return [];
    return this.#meetAll([shape], term).filter(({ rules }) =>
      [...requiredKeys(rules)].every((key) => !logic.isImpossible(logic.termAtKey(rules, key))),
    );
  }

  #against(shape: Shape, rivals: readonly Rule[], cause: Rule): Shape {
    this.#logic.budget.spend(rivals.length / 4);
    return { ...shape, rivals: [...shape.rivals, ...rivals.map((rival): [Rule, Rule] => [rival, cause])] };
  }

  /**
   * Makes the shape fail its rivals. This comes last, since a shape that has all its other rules usually fails them
   * already.
   */
  #settle(shape: Shape): Shape[] {
    let shapes: Shape[] = [{ ...shape, rivals: [] }];
    for (const [rival, cause] of shape.rivals)
      shapes = this.#each(shapes, cause, (part) => this.#fail(part, rival, cause).shapes);
    return shapes;
  }

  #fail(shape: Shape, rule: Rule, cause: Rule): Failing {
    const logic = this.#logic;
    const term = logic.termOf([rule]);
    if (!logic.outlineOf(term).types.includes(shape.type)) return { shapes: [shape], isFree: true };
    // Plain rules are tried first: if one can be failed without losing a value, no other way is needed.
    const plain = term.filter((part) => !isChoice(part) && part.kind !== 'not');
    const failures = plain.map((part) => failuresOf(shape, part, cause.path, logic));
    const take = ({ ways }: Failures) => ways.flatMap((way) => this.#narrow(shape, way));
    const free = failures.find(({ isFree }) => isFree);
    if (free) return { shapes: take(free), isFree: true };

    const shapes: Shape[][] = [];
    for (const part of term) {
      if (part.kind === 'not')
        shapes.push(this.#narrow(shape, logic.termOf([part.rule])).flatMap((met) => this.#settle(met)));
      if (part.kind !== 'any' && part.kind !== 'one') continue;
      const failing = this.#failEvery(shape, part.rules, cause);
      if (failing.isFree) return failing;
      shapes.push(failing.shapes);
    }
    return { shapes: [...shapes.flat(), ...failures.flatMap(take)] };
  }

  #failEvery(shape: Shape, rules: readonly Rule[], cause: Rule): Failing {
    let [shapes, isFree] = [[shape], true];
    for (const rule of rules) {
      shapes = this.#each(shapes, cause, (part) => {
        const failing = this.#fail(part, rule, cause);
        isFree &&= Boolean(failing.isFree);
        return failing.shapes;
      });
    }
    return { shapes, isFree };
  }
}
