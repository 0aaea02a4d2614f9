// Flags with values, and the kinds of value that several commands take.
import { Option } from 'commander';
import { type Types, typesOf } from '../bench/workloads.js';
import * as check from '../checks.js';
import { KV_TYPES } from '../layer-types.js';

/** Reads a flag's value, or throws an error that has the flag's name. */
export type Reader<Value> = (name: string, text: string) => Value;

export function flag(syntax: string, help: string, read: Reader<unknown>): Option {
  const option = new Option(syntax, help);
  return option.argParser((given) => read(`--${option.name()}`, given));
}

/** Its value is the list of all that were given. */
export function repeatable(syntax: string, help: string, read: Reader<string>): Option {
  const option = new Option(syntax, `${help}; may be repeated`);
  return option.argParser((given, earlier: string[] = []) => [...earlier, read(`--${option.name()}`, given)]);
}

/** Anything that is not a number stays a string, so that the error can quote it. */
export function toNumber(text: string): number | string {
  return /^-?\d*\.?\d+$/.test(text) ? Number(text) : text;
}

export const integer =
  (min: number, max?: number): Reader<number> =>
  (name, text) =>
    check.integer(name, toNumber(text), min, max);

export const listOf =
  <Value>(read: Reader<Value>): Reader<Value[]> =>
  (name, text) =>
    text.split(',').map((item) => read(name, item.trim()));

/** An unset variable leaves `--api-key $KEY --shift` with no value, and the next flag must not become the key. */
export const nonEmpty: Reader<string> = (name, text) => {
  if (/^(--[a-z-]+(=.*)?)?$/.test(text)) throw new RangeError(`${name} needs a value`);
  return text;
};

/** One type, or those of keys and values as `q8_0+q5_1`. */
export const kvTypes: Reader<Types> = (name, text) => {
  const [keyType, valueType, ...more] = text.split('+').map((type) => check.oneOf(name, type, KV_TYPES));
  if (!keyType || more.length > 0) throw check.wrongValue(name, 'one type, or two as q8_0+q5_1', text);
  return typesOf(keyType, valueType);
};
