import { isDeepStrictEqual } from 'node:util';
import { expected, integer, list, MAX_INT32, show } from '../checks.js';
import { PagewiseError } from '../errors.js';

export type Values = Readonly<Record<string, unknown>>;
/** For each field, another name that a config may write it under. */
export type FieldAliases = Readonly<Record<string, string>>;

/** The error for a well-formed value that pagewise cannot follow. */
export function unsupported(path: string, value: unknown, reason: string): PagewiseError {
  return new PagewiseError('UNSUPPORTED', `${path} is ${show(value)}, ${reason}`);
}

/**
 * Checked access to one JSON object. An absent field takes its default. So does a null one, except
 * in `has` and `flag`: configs switch a feature off with null (`"sliding_window": null`).
 */
export class Fields {
  readonly path: string;
  readonly #values: Values;
  readonly #defaults: Values;
  readonly #fieldAliases: FieldAliases;

  constructor(values: unknown, path: string, defaults: Values = {}, fieldAliases: FieldAliases = {}) {
    if (Object.prototype.toString.call(values) !== '[object Object]') {
      throw new TypeError(expected(path, 'an object', values));
    }
    this.path = path;
    this.#values = values as Values;
    this.#defaults = defaults;
    this.#fieldAliases = fieldAliases;
  }

  withDefaults(defaults: Values): Fields {
    return new Fields(this.#values, this.path, { ...this.#defaults, ...defaults }, this.#fieldAliases);
  }

  /** Reads each field under its other name too. Errors give the name that the config uses. */
  withFieldAliases(fieldAliases: FieldAliases): Fields {
    const values = { ...this.#values };
    const used = Object.entries(fieldAliases).filter(([, other]) => this.has(other));
    for (const [name, other] of used) {
      if (this.has(name) && !isDeepStrictEqual(values[name], values[other])) {
        throw this.outOfRange(other, `equal to ${name} (${show(values[name])})`);
      }
      values[name] = values[other];
    }
    return new Fields(values, this.path, this.#defaults, Object.fromEntries(used));
  }

  /** The fields that are written out, null ones included. */
  names(): string[] {
    return Object.keys(this.#values).filter((name) => this.#values[name] !== undefined);
  }

  pathOf(name: string): string {
    return `${this.path}.${Object.hasOwn(this.#fieldAliases, name) ? this.#fieldAliases[name] : name}`;
  }

  has(name: string): boolean {
    return this.#values[name] !== null && this.value(name) !== undefined;
  }

  value(name: string): unknown {
    return this.#values[name] ?? this.#defaults[name];
  }

  flag(name: string): boolean {
    if (!this.has(name)) return false;
    const value = this.value(name);
    if (typeof value !== 'boolean') throw this.#wrongType(name, 'a boolean');
    return value;
  }

  string(name: string): string {
    const value = this.value(name);
    if (typeof value !== 'string') throw this.#wrongType(name, 'a string');
    return value;
  }

  strings(name: string): string[] {
    const value = this.value(name);
    if (!Array.isArray(value)) throw this.#wrongType(name, 'an array of strings');
    return Array.from(value, (item: unknown, index) => {
      if (typeof item === 'string') return item;
      throw new TypeError(expected(`${this.pathOf(name)}[${index}]`, 'a string', item));
    });
  }

  counts(name: string, max: number, min = 1): number[] {
    return list(this.pathOf(name), this.value(name), (path, item) => integer(path, item, min, max));
  }

  /**
   * One layer's item of an array or string, wrapped as a field so that it can be read with checks and named in
   * errors. Returns the wrapper and the field's name.
   */
  itemOf(name: string, layer: number): [Fields, string] {
    const items = this.value(name);
    const expectation = `a list that reaches layer ${layer}`;
    if (!Array.isArray(items) && typeof items !== 'string') throw this.#wrongType(name, expectation);
    if (layer >= items.length) throw this.outOfRange(name, expectation);
    const item = `${name}[${layer}]`;
    return [new Fields({ [item]: items[layer] }, this.path), item];
  }

  /** What a string field stands for. `what` names the kind of value in the error. */
  choice<Choice>(name: string, what: string, choices: Readonly<Record<string, Choice>>): Choice {
    const key = this.string(name);
    if (Object.hasOwn(choices, key)) return choices[key] as Choice;
    throw this.unsupported(name, `which is not a known ${what} (${Object.keys(choices).join(', ')})`);
  }

  /** Refuses a field that transformers ignores, if it contradicts what transformers does. */
  assume(name: string, assumed: unknown): void {
    if (this.has(name) && this.value(name) !== assumed) {
      throw this.unsupported(name, `but transformers ignores it and takes ${show(assumed)}`);
    }
  }

  /** A finite number that `accepts` lets through. */
  number(name: string, expectation: string, accepts: (value: number) => boolean): number {
    const value = this.value(name);
    if (typeof value !== 'number') throw this.#wrongType(name, expectation);
    if (!Number.isFinite(value) || !accepts(value)) throw this.outOfRange(name, expectation);
    return value;
  }

  positive(name: string): number {
    return this.number(name, 'a positive number', (value) => value > 0);
  }

  count(name: string, min = 1, max = MAX_INT32): number {
    const inRange = (value: number) => Number.isInteger(value) && value >= min && value <= max;
    return this.number(name, `an integer from ${min} to ${max}`, inRange);
  }

  section(name: string): Fields {
    return new Fields(this.#present(name), this.pathOf(name));
  }

  /** As `section`, but a missing one is empty. */
  optionalSection(name: string): Fields {
    return new Fields(this.value(name) ?? {}, this.pathOf(name));
  }

  outOfRange(name: string, expectation: string): RangeError {
    return new RangeError(expected(this.pathOf(name), expectation, this.#present(name)));
  }

  unsupported(name: string, reason: string): PagewiseError {
    return unsupported(this.pathOf(name), this.#present(name), reason);
  }

  #wrongType(name: string, expectation: string): TypeError {
    return new TypeError(expected(this.pathOf(name), expectation, this.#present(name)));
  }

  /** The value as an error should quote it: a null with no default stays null. */
  #present(name: string): unknown {
    return this.value(name) ?? this.#values[name];
  }
}
