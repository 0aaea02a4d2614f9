import { expected, integer, list, MAX_INT32, show } from '../checks.js';
import { PagewiseError } from '../errors.js';

export type Values = Readonly<Record<string, unknown>>;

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

  constructor(values: unknown, path: string, defaults: Values = {}) {
    if (Object.prototype.toString.call(values) !== '[object Object]') {
      throw new TypeError(expected(path, 'an object', values));
    }
    this.path = path;
    this.#values = values as Values;
    this.#defaults = defaults;
  }

  withDefaults(defaults: Values): Fields {
    return new Fields(this.#values, this.path, { ...this.#defaults, ...defaults });
  }

  /** The fields that are written out, null ones included. */
  names(): string[] {
    return Object.keys(this.#values).filter((name) => this.#values[name] !== undefined);
  }

  pathOf(name: string): string {
    return `${this.path}.${name}`;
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

  counts(name: string, max: number): number[] {
    return list(this.pathOf(name), this.value(name), (path, item) => integer(path, item, 1, max));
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
