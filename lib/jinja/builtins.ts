// Jinja's tests, filters and functions, with those that transformers adds.
import { memberOf, STRING_METHODS } from './members.js';
import {
  type Callable,
  compare,
  contains,
  equals,
  indexable,
  isTrue,
  itemsOf,
  type Keywords,
  Namespace,
  repr,
  toJson,
  toNumber,
  toText,
  toValue,
  type Value,
} from './values.js';

/** As in Jinja's sandbox. */
const MAX_RANGE = 100_000;

const isSequence = (value: Value) =>
  typeof value === 'string' || Array.isArray(value) || value instanceof Map || value === undefined;

const TESTS: Record<string, (value: Value, other: Value) => boolean> = {
  defined: (value) => value !== undefined,
  undefined: (value) => value === undefined,
  none: (value) => value === null,
  true: (value) => value === true,
  false: (value) => value === false,
  boolean: (value) => typeof value === 'boolean',
  string: (value) => typeof value === 'string',
  number: (value) => typeof value === 'number' || typeof value === 'boolean',
  integer: Number.isInteger,
  float: (value) => typeof value === 'number' && !Number.isInteger(value),
  mapping: (value) => value instanceof Map,
  callable: (value) => typeof value === 'function',
  iterable: isSequence,
  sequence: isSequence,
  odd: (value) => toNumber(value) % 2 !== 0,
  even: (value) => toNumber(value) % 2 === 0,
  lower: (value) => value === toText(value).toLowerCase(),
  upper: (value) => value === toText(value).toUpperCase(),
  sameas: (value, other) => value === other,
  in: (value, other) => contains(other, value),
  equalto: equals,
  eq: equals,
  '==': equals,
  ne: (value, other) => !equals(value, other),
  '!=': (value, other) => !equals(value, other),
};

export function test(name: string, value: Value, other?: Value): boolean {
  if (!Object.hasOwn(TESTS, name)) throw new TypeError(`there is no test named ${name}`);
  return Boolean(TESTS[name]?.(value, other));
}

/** `given(place, name)` is the argument at that place, or with that name. */
type Filter = (
  value: Value,
  given: (place: number, name: string) => Value,
  values: Value[],
  keywords: Keywords,
) => Value;

const attributeOf = (value: Value, path: Value) =>
  path === undefined
    ? value
    : toText(path)
        .split('.')
        .reduce<Value>((at, key) => memberOf(at, /^\d+$/.test(key) ? Number(key) : key, false), value);
const folded = (value: Value, keepsCase: Value) =>
  typeof value === 'string' && !keepsCase ? value.toLowerCase() : value;

function sorted(items: Value[], keyOf: (item: Value) => Value, keepsCase: Value, reverses: Value): Value[] {
  const sign = reverses ? -1 : 1;
  return items.toSorted((a, b) => sign * compare(folded(keyOf(a), keepsCase), folded(keyOf(b), keepsCase)));
}

const selecting =
  (keeps: boolean, byAttribute: boolean): Filter =>
  (items, _, values) => {
    const [path, name, other] = byAttribute ? values : [undefined, ...values];
    return itemsOf(items).filter((item) => {
      const value = attributeOf(item, path);
      return keeps === (name === undefined ? isTrue(value) : test(toText(name), value, other));
    });
  };

const length: Filter = (value) => (typeof value === 'string' ? indexable(value) : itemsOf(value)).length;
const fallback: Filter = (value, given) =>
  value === undefined || (given(1, 'boolean') && !isTrue(value))
    ? given(0, 'default_value') === undefined
      ? ''
      : given(0, 'default_value')
    : value;
const parsed =
  (round: (number: number) => number): Filter =>
  (value, given) => {
    const number = Number(value === '' ? Number.NaN : (value ?? Number.NaN));
    return Number.isNaN(number) ? (given(0, 'default') ?? 0) : round(number);
  };

const FILTERS: Record<string, Filter> = {
  length,
  count: length,
  default: fallback,
  d: fallback,
  string: toText,
  safe: toText,
  pprint: repr,
  int: parsed(Math.trunc),
  float: parsed((number) => number),
  abs: (value) => Math.abs(toNumber(value)),
  list: (value) => [...itemsOf(value)],
  items: (value) => (value instanceof Map ? [...value] : []),
  first: (value) => itemsOf(value)[0],
  last: (value) => itemsOf(value).at(-1),
  reverse: (value) =>
    typeof value === 'string' ? [...value].reverse().join('') : itemsOf(value).toReversed(),
  min: (value) => itemsOf(value).toSorted(compare)[0],
  max: (value) => itemsOf(value).toSorted(compare).at(-1),
  sum: (value) => itemsOf(value).reduce<number>((sum, item) => sum + toNumber(item), 0),
  unique: (value) => [...new Set(itemsOf(value))],
  trim: (value, given) => STRING_METHODS.strip(toText(value), given(0, 'chars')),
  upper: (value) => toText(value).toUpperCase(),
  lower: (value) => toText(value).toLowerCase(),
  title: (value) => STRING_METHODS.title(toText(value)),
  capitalize: (value) => STRING_METHODS.capitalize(toText(value)),
  replace: (value, given) =>
    STRING_METHODS.replace(toText(value), given(0, 'old'), given(1, 'new'), given(2, 'count')),
  join: (value, given) =>
    itemsOf(value)
      .map((item) => toText(attributeOf(item, given(1, 'attribute'))))
      .join(toText(given(0, 'd'))),
  indent(value, given) {
    const width = given(0, 'width') ?? 4;
    const margin = typeof width === 'string' ? width : ' '.repeat(toNumber(width));
    const indents = (line: string, at: number) =>
      at === 0 ? given(1, 'first') : line !== '' || given(2, 'blank');
    return toText(value)
      .split('\n')
      .map((line, at) => (indents(line, at) ? margin + line : line))
      .join('\n');
  },
  sort: (value, given) =>
    sorted(
      itemsOf(value),
      (item) => attributeOf(item, given(2, 'attribute')),
      given(1, 'case_sensitive'),
      given(0, 'reverse'),
    ),
  dictsort: (value, given) =>
    sorted(
      value instanceof Map ? [...value] : [],
      (pair) => itemsOf(pair)[Number(given(1, 'by') === 'value')],
      given(0, 'case_sensitive'),
      given(2, 'reverse'),
    ),
  select: selecting(true, false),
  reject: selecting(false, false),
  selectattr: selecting(true, true),
  rejectattr: selecting(false, true),
  map: (value, _, [name, ...values], keywords) =>
    itemsOf(value).map((item) => {
      if (name !== undefined) return filter(toText(name), item, values, keywords);
      const found = attributeOf(item, keywords.get('attribute'));
      return found === undefined ? keywords.get('default') : found;
    }),
  tojson: (value, given) =>
    toJson(value, {
      isAscii: isTrue(given(0, 'ensure_ascii')),
      indent: given(1, 'indent'),
      separators: given(2, 'separators'),
      sorts: isTrue(given(3, 'sort_keys')),
    }),
  from_json: (value) => toValue(JSON.parse(toText(value))),
};

export function filter(name: string, value: Value, values: Value[], keywords: Keywords): Value {
  if (!Object.hasOwn(FILTERS, name)) throw new TypeError(`there is no filter named ${name}`);
  return FILTERS[name]?.(
    value,
    (place, key) => (place < values.length ? values[place] : keywords.get(key)),
    values,
    keywords,
  );
}

function formatNow(format: string): string {
  const now = new Date();
  const two = (number: number) => String(number).padStart(2, '0');
  const named = (options: Intl.DateTimeFormatOptions) => () => now.toLocaleString('en-US', options);
  const fields: Partial<Record<string, () => string>> = {
    Y: () => `${now.getFullYear()}`,
    m: () => two(now.getMonth() + 1),
    d: () => two(now.getDate()),
    H: () => two(now.getHours()),
    M: () => two(now.getMinutes()),
    S: () => two(now.getSeconds()),
    b: named({ month: 'short' }),
    B: named({ month: 'long' }),
    a: named({ weekday: 'short' }),
    A: named({ weekday: 'long' }),
    '%': () => '%',
  };
  return format.replace(/%(.)/g, (found, letter: string) => fields[letter]?.() ?? found);
}

const fieldsOf = ([first]: Value[], keywords: Keywords) => [
  ...(first instanceof Map ? first : []),
  ...keywords,
];

export const FUNCTIONS: Record<string, Callable> = {
  namespace: (values, keywords) => new Namespace(fieldsOf(values, keywords)),
  dict: (values, keywords) => new Map(fieldsOf(values, keywords)),
  range(values) {
    const [start = 0, stop = 0, step = 1] = (values.length === 1 ? [0, ...values] : values).map(toNumber);
    const count = Math.max(0, Math.ceil((stop - start) / step));
    if (!(count <= MAX_RANGE)) throw new RangeError(`a range may have at most ${MAX_RANGE} items`);
    return Array.from({ length: count }, (_, i) => start + i * step);
  },
  strftime_now: ([format]) => formatNow(toText(format)),
  raise_exception([message]) {
    throw new Error(toText(message));
  },
};
