// Reads JSON Schema, from draft 4 to 2020-12, as rules.
import * as check from '../checks.js';
import { isObject } from '../checks.js';
import type { Budget } from '../grammar/budget.js';
import { memo } from '../grammar/memo.js';
import { above, below, decimalOf, isExactInBinary } from './decimal.js';
import type { Document } from './document.js';
import { FORMAT_MARKS, FORMATS, REFUSED_FORMATS } from './formats.js';
import { type Regex, RegexReader, Unreadable } from './regex.js';
import {
  MAX_MINIMUM,
  type Meaning,
  NOTHING,
  propertyRule,
  type Rule,
  rangeRule,
  requiredRule,
  ruleAt,
  type Scalar,
  TYPES,
  type Type,
} from './rules.js';

type Schema = Record<string, unknown>;

const SIZED: Record<string, Type> = { Length: 'string', Items: 'array', Properties: 'object' };
const WHOLE = { kind: 'step', type: 'number', step: decimalOf(1) } as const;
const isScalar = (value: unknown): value is Scalar => typeof value !== 'object' || value === null;

function numberAt(path: string, value: unknown): number {
  if (typeof value !== 'number' || Number.isNaN(value)) throw check.wrongType(path, 'a number', value);
  return value;
}

function entriesAt(path: string, value: unknown = {}): [string, unknown][] {
  if (!isObject(value)) throw check.wrongType(path, 'an object', value);
  return Object.entries(value).filter(([, item]) => item !== undefined);
}

/** Values as a rule. An object or an array becomes a schema that only it fits. */
function valuesRule(path: string, values: readonly unknown[]): Rule {
  const isWritable = (value: Scalar) => typeof value !== 'number' || Number.isFinite(value);
  const scalars = ruleAt(path, {
    kind: 'values',
    values: new Set(values.filter(isScalar).filter(isWritable)),
  });
  const others = values.flatMap((value) => {
    if (isScalar(value)) return [];
    const inner = new Map(
      Object.entries(value as object).map(([key, item]) => [key, valuesRule(path, [item])]),
    );
    const type = Array.isArray(value) ? 'array' : 'object';
    const parts: Meaning[] =
      type === 'array'
        ? [
            { kind: 'items', type, first: [...inner.values()], rest: undefined },
            { kind: 'range', type, low: inner.size, high: inner.size },
          ]
        : [
            { kind: 'properties', type, listed: inner, patterns: [], others: NOTHING, namesKeys: true },
            { kind: 'required', type, keys: [...inner.keys()] },
          ];
    parts.push({ kind: 'types', types: [type] });
    return ruleAt(path, { kind: 'all', rules: parts.map((part) => ruleAt(path, part)) });
  });
  return others.length > 0 ? ruleAt(path, { kind: 'any', rules: [scalars, ...others] }) : scalars;
}

export class SchemaReader {
  readonly #document: Document;
  readonly #budget: Budget;
  readonly #regexReader: RegexReader;
  readonly #regexes: Map<string, Regex>;
  readonly #rules = new Map<unknown, Rule>();
  /** A queue and no recursion, since a chain of references can be as long as the schema. */
  readonly #unread: [Schema, Rule & { rules: Rule[] }][] = [];

  /** `regexes` is shared, so that the same pattern is the same object in every schema of a request. */
  constructor(document: Document, regexes: Map<string, Regex>, budget: Budget) {
    this.#document = document;
    this.#budget = budget;
    this.#regexes = regexes;
    this.#regexReader = new RegexReader(budget);
  }

  /** Reads the document's root, and all that it refers to. */
  read(): Rule {
    const { root } = this.#document;
    const rule = this.#schema(root.path, root.value);
    for (let next = this.#unread.pop(); next; next = this.#unread.pop()) {
      const [given, { path, rules }] = next;
      for (const [keyword, value] of entriesAt(path, given)) {
        this.#budget.spend(2);
        const at = `${path}.${keyword}`;
        for (const meaning of [this.#keyword(at, keyword, value, given) ?? []].flat())
          rules.push('id' in meaning ? (meaning as Rule) : ruleAt(at, meaning));
      }
    }
    return rule;
  }

  #schema(path: string, schema: unknown): Rule {
    if (schema === false) return ruleAt(path, { kind: 'any', rules: [] });
    if (schema !== true && !isObject(schema)) throw check.wrongType(path, 'a JSON schema', schema);
    return memo(this.#rules, schema, () => {
      const rule = ruleAt(path, { kind: 'all', rules: [] as Rule[] });
      if (schema !== true) this.#unread.push([schema, rule]);
      return rule;
    });
  }

  #schemas(path: string, value: unknown): Rule[] {
    return check.list(path, value, (at, item) => this.#schema(at, item));
  }

  /** `path` is the keyword's. Keywords that only describe, or that another one reads, give undefined. */
  #keyword(path: string, keyword: string, value: unknown, schema: Schema): Meaning | Meaning[] | undefined {
    const pathOf = (other: string) => path.slice(0, -keyword.length) + other;
    const beside = (other: string) =>
      schema[other] === undefined ? undefined : this.#schema(pathOf(other), schema[other]);
    /** Keywords that are read together are read at the first of them. */
    const leads = (...group: string[]) => group.find((other) => schema[other] !== undefined) === keyword;
    const unenforceable = (type?: Type, reason = ''): Meaning => ({ kind: 'unenforceable', type, reason });

    const [, end, sized = ''] = /^(min|max)(Length|Items|Properties)$/.exec(keyword) ?? [];
    if (end) {
      const [type, size] = [SIZED[sized] as Type, numberAt(path, value)];
      if (end === 'min' && size > MAX_MINIMUM)
        return unenforceable(type, `it is more than the limit of ${MAX_MINIMUM}`);
      return end === 'min'
        ? rangeRule(path, type, Math.ceil(size))
        : rangeRule(path, type, 0, Math.floor(size));
    }
    switch (keyword) {
      case '$ref':
        return this.#reference(path, check.string(path, value), schema);
      case 'allOf':
        return this.#schemas(path, value);
      case 'anyOf':
      case 'oneOf':
        return { kind: keyword === 'anyOf' ? 'any' : 'one', rules: this.#schemas(path, value) };
      case 'not':
        return { kind: 'not', rule: this.#schema(path, value) };
      case 'if':
        return conditional(path, this.#schema(path, value), beside('then'), beside('else'));
      case 'type': {
        const names = [value].flat().map((name) => check.oneOf(path, name, [...TYPES, 'integer'] as const));
        const types = names.map((name) => (name === 'integer' ? 'number' : name));
        const rule: Meaning = { kind: 'types', types: schema.nullable === true ? [...types, 'null'] : types };
        return names.includes('integer') && !names.includes('number') ? [rule, { ...WHOLE }] : rule;
      }
      case 'const':
        return valuesRule(path, [value]);
      case 'enum':
        return valuesRule(
          path,
          check.list(path, value, (_, item) => item),
        );
      // In draft 4, `exclusiveMinimum` is a flag beside `minimum`.
      case 'minimum':
      case 'exclusiveMinimum': {
        if (keyword !== 'minimum' && typeof value === 'boolean') return undefined;
        const isExclusive = keyword !== 'minimum' || schema.exclusiveMinimum === true;
        return rangeRule(path, 'number', (isExclusive ? above : Number)(numberAt(path, value)));
      }
      case 'maximum':
      case 'exclusiveMaximum': {
        if (keyword !== 'maximum' && typeof value === 'boolean') return undefined;
        const isExclusive = keyword !== 'maximum' || schema.exclusiveMaximum === true;
        return rangeRule(path, 'number', -Infinity, (isExclusive ? below : Number)(numberAt(path, value)));
      }
      case 'multipleOf': {
        if (numberAt(path, value) <= 0 || value === Infinity) throw check.wrongValue(path, 'positive', value);
        const step = decimalOf(value as number);
        if (isExactInBinary(step)) return { kind: 'step', type: 'number', step };
        return unenforceable(
          'number',
          `${value} is not exact in binary, so validators that divide doubles reject some of its multiples. Count in whole units, such as cents`,
        );
      }
      case 'pattern':
        return this.#text(check.string(path, value));
      case 'format': {
        if (value === 'int32') return [{ ...WHOLE }, rangeRule(path, 'number', -(2 ** 31), 2 ** 31 - 1)];
        if (value === 'int64') return [{ ...WHOLE }, rangeRule(path, 'number', -(2 ** 63), 2 ** 63)];
        const demand = REFUSED_FORMATS.get(value as string);
        if (demand) return unenforceable('string', `a string of the format ${value} ${demand}`);
        // pydantic needs padding, and Zod's pattern forbids it.
        if (value === 'base64url' && schema.pattern !== undefined) return undefined;
        const source = FORMATS.get(value as string);
        return source === undefined ? undefined : this.#text(source, FORMAT_MARKS.get(value as string) ?? '');
      }
      case 'prefixItems':
      case 'items': {
        if (!leads('prefixItems', 'items')) return undefined;
        if (keyword === 'items' && !Array.isArray(value))
          return { kind: 'items', type: 'array', first: [], rest: beside('items') };
        const rest = beside(keyword === 'items' ? 'additionalItems' : 'items');
        return { kind: 'items', type: 'array', first: this.#schemas(path, value), rest };
      }
      case 'uniqueItems':
        return check.boolean(path, value) ? { kind: 'unique', type: 'array' } : undefined;
      case 'properties':
      case 'patternProperties':
      case 'additionalProperties':
        if (!leads('properties', 'patternProperties', 'additionalProperties')) return undefined;
        return this.#properties(pathOf, schema, beside('additionalProperties'));
      case 'required':
        return requiredRule(path, check.list(path, value, check.string));
      case 'propertyNames':
        return { kind: 'names', type: 'object', rule: this.#schema(path, value) };
      case 'dependencies':
      case 'dependentRequired':
      case 'dependentSchemas':
        return entriesAt(path, value).map(([key, needs]) => this.#dependency(`${path}.${key}`, key, needs));
      case 'contains':
        return unenforceable('array');
      case 'unevaluatedItems':
      case 'unevaluatedProperties':
        return value === true
          ? undefined
          : unenforceable(keyword === 'unevaluatedItems' ? 'array' : 'object');
      case '$dynamicRef':
      case '$recursiveRef':
        return unenforceable();
      default:
        return undefined;
    }
  }

  #reference(path: string, reference: string, holder: Schema): Meaning {
    const target = this.#document.resolve(holder, reference);
    if (target) return this.#schema(target.path, target.value);
    if (reference.startsWith('#'))
      throw check.wrongValue(path, 'a reference to a part of the schema', reference);
    return { kind: 'unenforceable', type: undefined, reason: 'it refers to another document' };
  }

  /** The pattern, or why it cannot be used. */
  #regex(source: string): Regex | string {
    try {
      return memo(this.#regexes, source, () => this.#regexReader.read(source));
    } catch (error) {
      if (error instanceof Unreadable) return error.message;
      throw error;
    }
  }

  #text(source: string, mark?: string): Meaning {
    const regex = this.#regex(source);
    if (typeof regex === 'string') return { kind: 'unenforceable', type: 'string', reason: regex };
    const format = mark === undefined ? undefined : { mark: this.#regex(mark) as Regex };
    return { kind: 'text', type: 'string', regex, must: true, format };
  }

  #properties(pathOf: (keyword: string) => string, schema: Schema, others: Rule | undefined): Meaning[] {
    const read = (keyword: string) =>
      entriesAt(pathOf(keyword), schema[keyword]).map(
        ([key, item]) => [key, this.#schema(`${pathOf(keyword)}.${key}`, item)] as const,
      );
    const patterns: [Regex, Rule][] = [];
    const refusals: Rule[] = [];
    for (const [source, rule] of read('patternProperties')) {
      const reason = this.#regex(source);
      if (typeof reason !== 'string') patterns.push([reason, rule]);
      else
        refusals.push(ruleAt(pathOf('patternProperties'), { kind: 'unenforceable', type: 'object', reason }));
    }
    const own: Meaning = {
      kind: 'properties',
      type: 'object',
      listed: new Map(read('properties')),
      patterns,
      // Without all the patterns, it is not known which keys are the others.
      others: refusals.length > 0 ? this.#schema('', true) : others,
      namesKeys: schema.properties !== undefined || patterns.length > 0,
    };
    return [own, ...refusals];
  }

  #dependency(path: string, key: string, needs: unknown): Rule {
    const needed = Array.isArray(needs)
      ? requiredRule(path, check.list(path, needs, check.string))
      : this.#schema(path, needs);
    const present = ruleAt(path, { kind: 'all', rules: [requiredRule(path, [key]), needed] });
    return ruleAt(path, { kind: 'any', rules: [propertyRule(path, key, NOTHING), present] });
  }
}

function conditional(path: string, condition: Rule, then?: Rule, otherwise?: Rule): Meaning | undefined {
  if (!then && !otherwise) return undefined;
  const both = (first: Rule, second?: Rule) =>
    ruleAt(path, { kind: 'all', rules: second ? [first, second] : [first] });
  return {
    kind: 'any',
    rules: [both(condition, then), both(ruleAt(path, { kind: 'not', rule: condition }), otherwise)],
  };
}
