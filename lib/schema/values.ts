// Adds the rules for one schema's values to a grammar.
import type { Builder } from '../grammar/builder.js';
import { END } from '../grammar/grammar.js';
import { memo } from '../grammar/memo.js';
import { addArrays } from './arrays.js';
import type { Logic } from './logic.js';
import { addObjects } from './objects.js';
import { type ParameterSyntax, parametersRule } from './parameters.js';
import { keyOfTerm, type Rule, type Term } from './rules.js';
import type { Scalars } from './scalars.js';
import { requiredKeys, type Shape } from './shape.js';
import { type Policy, Shapes } from './shapes.js';
import type { Quoting } from './strings.js';
import type { Notation, Writing } from './writing.js';

const PYTHON = new Map<unknown, string>([
  [true, 'True'],
  [false, 'False'],
  [null, 'None'],
]);

/** What all the schemas of one grammar share. */
export interface Shared extends Pick<Writing, 'builder' | 'logic' | 'scalars'> {
  blanksRule: number;
}

export class Values implements Writing {
  readonly builder: Builder;
  readonly logic: Logic;
  readonly scalars: Scalars;
  readonly shapes: Shapes;
  readonly policy: Policy;
  readonly notation: Notation;
  readonly #blanksRule: number;
  readonly #rules = new Map<string, number>();
  /** A queue and no recursion, since a schema may refer to itself. */
  readonly #unwritten: [rule: number, term: Term][] = [];

  constructor({ builder, logic, scalars, blanksRule }: Shared, notation: Notation, policy: Policy) {
    this.builder = builder;
    this.logic = logic;
    this.scalars = scalars;
    this.shapes = new Shapes(logic, policy);
    this.policy = policy;
    this.notation = notation;
    this.#blanksRule = blanksRule;
  }

  /** A whole rule for the term: its values, or its objects as `parameters`. */
  write(term: Term, parameters?: ParameterSyntax): number {
    const rule = parameters ? parametersRule(term, parameters, this) : this.ruleOf(term);
    for (let next = this.#unwritten.pop(); next; next = this.#unwritten.pop())
      this.addValues(next[0], this.shapes.of(next[1]), this.notation.strings);
    return rule;
  }

  ruleOf(term: Term): number {
    return memo(this.#rules, keyOfTerm(term), () => {
      const rule = this.builder.state();
      this.#unwritten.push([rule, term]);
      return rule;
    });
  }

  mark(from: number, text: string, to?: number): number {
    return this.builder.text(this.blanks(from), text, to);
  }

  blanks(from: number, to?: number): number {
    return this.builder.call(from, this.#blanksRule, to);
  }

  /** For a term that has no values: the rules of the innermost part that is to blame. */
  blame(whole: Term): Rule[] {
    const visited = new Map([[keyOfTerm(whole), whole]]);
    let last = whole;
    for (last of visited.values()) {
      const [shape, other] = this.shapes.of(last);
      if (!shape || other) break;
      const parts = [...requiredKeys(shape.rules)].map((key) => this.logic.termAtKey(shape.rules, key));
      if (shape.type === 'array' && shape.low > 0) parts.push(this.logic.termAtIndex(shape.rules, 0));
      const empty = parts.find((part) => !this.builder.canEnd(this.write(part)));
      if (empty) memo(visited, keyOfTerm(empty), () => empty);
    }
    return [...last];
  }

  addValues(rule: number, shapes: readonly Shape[], quoting: Quoting): void {
    this.scalars.add(rule, shapes, quoting, this.policy);
    if (this.notation.allowsPython && quoting === this.notation.strings) {
      this.scalars.add(
        rule,
        shapes.filter(({ type }) => type === 'string'),
        { ...quoting, quote: "'" },
        this.policy,
      );
      this.builder.texts(
        rule,
        shapes.flatMap(({ values = [] }) => [...values].flatMap((value) => PYTHON.get(value) ?? [])),
        END,
      );
    }
    for (const shape of shapes) {
      if (shape.type === 'object') addObjects(rule, shape, this);
      if (shape.type === 'array') addArrays(rule, shape, this);
    }
  }
}
