// The rules for strings, numbers and constants. They are shared by all the schemas of one grammar.
import type { Builder } from '../grammar/builder.js';
import { END } from '../grammar/grammar.js';
import { memo } from '../grammar/memo.js';
import { type Decimal, leastCommonMultiple, spelledOut } from './decimal.js';
import { MAX_STEP_DIGITS, Numbers } from './numbers.js';
import { literal, type Regex, takeOutLength, Unreadable } from './regex.js';
import { ofKind, type Scalar } from './rules.js';
import type { Shape } from './shape.js';
import type { Policy } from './shapes.js';
import { escaped, type Quoting, Strings } from './strings.js';
import { type Condition, determinize, type TextState } from './text-automaton.js';

/** A string's shape, as an automaton and its lengths. */
export interface Texts {
  states: TextState[];
  low: number;
  high: number;
}

export class Scalars {
  readonly #builder: Builder;
  readonly #strings: Strings;
  readonly #numbers: Numbers;
  readonly #regexIds = new Map<Regex, number>();
  readonly #automata = new Map<string, TextState[] | Unreadable>();
  readonly #rules = new Map<TextState[], Map<string, number>>();

  constructor(builder: Builder) {
    this.#builder = builder;
    this.#strings = new Strings(builder);
    this.#numbers = new Numbers(builder);
  }

  /** Adds the values of those shapes that are no objects or arrays, from `from` to `END`. */
  add(from: number, shapes: readonly Shape[], quoting: Quoting, policy: Policy): void {
    const builder = this.#builder;
    const { isCanonical = false } = quoting;
    const spell = (value: Scalar) => {
      if (typeof value === 'number' && isCanonical) return spelledOut(value);
      if (typeof value !== 'string') return String(value);
      if (quoting.forbidden?.some((text) => value.includes(text))) return [];
      return quoting.quote + escaped(value, quoting) + quoting.quote;
    };
    builder.texts(from, shapes.flatMap(({ values = [] }) => [...values]).flatMap(spell), END);
    for (const shape of shapes) {
      if (shape.values) continue;
      if (shape.type === 'number') this.#addNumbers(from, shape, isCanonical, policy);
      if (shape.type === 'string')
        builder.text(from, quoting.quote, this.stringRule(this.textsOf(shape, quoting, policy), quoting));
    }
  }

  /** It starts after the opening quote. */
  stringRule({ states, low, high }: Texts, quoting: Quoting, matched?: string): number {
    const key = `${low} ${high} ${JSON.stringify(quoting)} ${matched}`;
    return memo(
      memo(this.#rules, states, () => new Map()),
      key,
      () => this.#strings.rule(states, low, high, quoting, matched),
    );
  }

  /** `more` are the first of the automaton's conditions. If they alone are too much, it throws `Unreadable`. */
  textsOf(shape: Shape, quoting: Quoting, policy: Policy, more: readonly Condition[] = []): Texts {
    const rules = ofKind(shape.rules, 'text');
    const sized = rules.map(({ regex, must }) => ({
      must,
      ...(must ? takeOutLength(regex) : { regex, low: 0, high: Infinity }),
    }));
    const id = ({ regex, must }: Condition) =>
      `${memo(this.#regexIds, regex, () => this.#regexIds.size)} ${must}`;
    const key = `${more.map(id)};${rules.map(id)};${JSON.stringify(quoting.forbidden)}`;
    const states = memo(this.#automata, key, () => {
      const forbidden = (quoting.forbidden ?? []).map((text) => ({ regex: literal(text), must: false }));
      try {
        return determinize([...more, ...sized, ...forbidden], this.#builder.budget);
      } catch (error) {
        if (error instanceof Unreadable) return error;
        throw error;
      }
    });
    if (states instanceof Unreadable) {
      const blamed = rules.findLast(({ format }) => !format) ?? rules[0];
      if (!blamed) throw states;
      policy.refuse(blamed, states.message);
      return this.textsOf({ ...shape, rules: [] }, quoting, policy, more);
    }
    return {
      states,
      low: sized.reduce((most, { low }) => Math.max(most, low), shape.low),
      high: sized.reduce((least, { high }) => Math.min(least, high), shape.high),
    };
  }

  #addNumbers(from: number, { low, high, rules }: Shape, isCanonical: boolean, policy: Policy): void {
    let step: Decimal | undefined;
    for (const rule of ofKind(rules, 'step')) {
      const common = step ? leastCommonMultiple(step, rule.step) : rule.step;
      if (common.digits <= MAX_STEP_DIGITS) step = common;
      else policy.refuse(rule, `without its zeros, it is more than the limit of ${MAX_STEP_DIGITS}`);
    }
    const isFractional = ofKind(rules, 'fractional').length > 0;
    this.#numbers.add(from, { low, high, step, isFractional, isCanonical });
  }
}
