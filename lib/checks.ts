// Checks on arguments. A wrong kind of value is a TypeError, and a wrong value of the right kind a RangeError.
import { inspect, types } from 'node:util';

/** The most tokens in a sequence or a step. */
export const MAX_TOKENS = 2 ** 28;
export const MAX_LAYERS = 4096;
export const MAX_HEAD_DIM = 1024;
export const MAX_INT32 = 2 ** 31 - 1;
// Bounds arrays that have a value for each head or column, such as sinks.
const MAX_VALUES = 4096;
const MAX_FLOAT32 = 3.4028234663852886e38;

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export function show(value: unknown): string {
  if (types.isTypedArray(value)) return `${value[Symbol.toStringTag]}(${value.length})`;
  return inspect(value, { depth: 0, maxArrayLength: 4, maxStringLength: 60, breakLength: Infinity });
}

export function expected(name: string, expectation: string, value: unknown): string {
  return `${name} must be ${expectation}, got ${show(value)}`;
}

export function wrongType(name: string, expectation: string, value: unknown): TypeError {
  return new TypeError(expected(name, expectation, value));
}

export function wrongValue(name: string, expectation: string, value: unknown): RangeError {
  return new RangeError(expected(name, expectation, value));
}

/** An object that has no fields but the known ones. */
export function fields<Name extends string>(
  name: string,
  value: unknown,
  known: readonly Name[],
): { readonly [Field in Name]?: unknown } {
  if (typeof value !== 'object' || value === null || Symbol.iterator in value) {
    throw wrongType(name, 'an object', value);
  }
  for (const field of Object.keys(value)) {
    if (known.includes(field as Name)) continue;
    throw new TypeError(`${name} has the unknown field ${show(field)}; it may have ${known.join(', ')}`);
  }
  return value;
}

export function integer(name: string, value: unknown, min: number, max = MAX_INT32): number {
  if (Number.isInteger(value) && (value as number) >= min && (value as number) <= max) return value as number;
  const wrong = typeof value === 'number' ? wrongValue : wrongType;
  throw wrong(name, `an integer from ${min} to ${max}`, value);
}

/** A number that is finite in f32. */
export function finite(name: string, value: unknown): number {
  if (typeof value !== 'number') throw wrongType(name, 'a number', value);
  if (!(Math.abs(value) <= MAX_FLOAT32)) throw wrongValue(name, 'finite in f32', value);
  return value;
}

export function boolean(name: string, value: unknown): boolean {
  if (typeof value !== 'boolean') throw wrongType(name, 'a boolean', value);
  return value;
}

export function string(name: string, value: unknown): string {
  if (typeof value !== 'string') throw wrongType(name, 'a string', value);
  return value;
}

export function oneOf<Choice extends string>(
  name: string,
  value: unknown,
  choices: readonly Choice[],
): Choice {
  if (choices.includes(value as Choice)) return value as Choice;
  const wrong = typeof value === 'string' ? wrongValue : wrongType;
  throw wrong(name, `one of ${choices.join(', ')}`, value);
}

/** Checks every element, holes included. */
export function list<Item>(
  name: string,
  value: unknown,
  item: (name: string, value: unknown) => Item,
  max = MAX_TOKENS,
): Item[] {
  if (!Array.isArray(value)) throw wrongType(name, 'an array', value);
  if (value.length > max) throw wrongValue(`${name}.length`, `at most ${max}`, value.length);
  const items: Item[] = [];
  for (let i = 0; i < value.length; i++) items.push(item(`${name}[${i}]`, value[i]));
  return items;
}

export function floats(name: string, value: unknown): Float32Array {
  if (!types.isFloat32Array(value)) throw wrongType(name, 'a Float32Array', value);
  return value;
}

/** The bits of f16 or bf16 values. */
export function halves(name: string, value: unknown): Uint16Array {
  if (!types.isUint16Array(value)) throw wrongType(name, 'a Uint16Array', value);
  return value;
}

export function optionalFloats(name: string, value: unknown): Float32Array | undefined {
  return value === undefined ? undefined : floats(name, value);
}

export function optionalInts(name: string, value: unknown): Int32Array | undefined {
  if (value !== undefined && !types.isInt32Array(value)) throw wrongType(name, 'an Int32Array', value);
  return value;
}

export function methods(name: string, value: unknown, needed: readonly string[]): void {
  if (needed.every((method) => typeof Object(value)[method] === 'function')) return;
  // The message does not show the value, which may be a database client with a password in its fields.
  throw new TypeError(`${name} must be an object with the methods ${needed.join(', ')}`);
}

/** A copy of any array or typed array of finite numbers. */
export function finiteValues(name: string, value: unknown): number[] {
  const values = arrayLike(name, value, MAX_VALUES);
  if (values.length === 0) throw wrongValue(`${name}.length`, 'at least 1', 0);
  return Array.from(values, (item, i) => finite(`${name}[${i}]`, item));
}

function arrayLike(name: string, value: unknown, max: number): ArrayLike<unknown> {
  if (!Array.isArray(value) && !types.isTypedArray(value))
    throw wrongType(name, 'an array or typed array', value);
  if (value.length > max) throw wrongValue(`${name}.length`, `at most ${max}`, value.length);
  return value;
}

/** A copy of any array or typed array of integers from 0 to 2³¹−1. It is made in `scratch` if it fits. */
export function integers(name: string, value: unknown, scratch?: Int32Array): Int32Array {
  const source = arrayLike(name, value, MAX_TOKENS);
  const { length } = source;
  const copy = scratch && length <= scratch.length ? scratch.subarray(0, length) : new Int32Array(length);
  for (let i = Array.isArray(source) ? copyPlainIntegers(source, copy) : 0; i < copy.length; i++) {
    const item = source[i];
    const valid = typeof item === 'number' && (item & MAX_INT32) === item;
    copy[i] = valid ? item : integer(`${name}[${i}]`, typeof item === 'bigint' ? Number(item) : item, 0);
  }
  return copy;
}

/**
 * The fast path: it stops at the first invalid item and returns its index. It is a separate function so that V8
 * sees only plain arrays here, and keeps the loop optimised.
 */
function copyPlainIntegers(source: unknown[], copy: Int32Array): number {
  const { length } = copy;
  for (let i = 0; i < length; i++) {
    const item = source[i];
    if (typeof item !== 'number' || (item & MAX_INT32) !== item) return i;
    copy[i] = item;
  }
  return length;
}
