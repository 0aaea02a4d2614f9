// Attributes, items, slices, and the methods of strings, lists and dicts.
import {
  type Callable,
  type Dict,
  equals,
  indexable,
  itemsOf,
  Namespace,
  toNumber,
  toText,
  typeName,
  type Value,
} from './values.js';

type Methods<Self> = Record<string, (self: Self, ...values: Value[]) => Value>;

export function strip(text: string, characters: Value, sides: 'start' | 'end' | 'both'): string {
  const goes = (at: number) =>
    typeof characters === 'string' ? characters.includes(text[at] as string) : /\s/.test(text[at] as string);
  let [start, end] = [0, text.length];
  while (sides !== 'end' && start < end && goes(start)) start++;
  while (sides !== 'start' && start < end && goes(end - 1)) end--;
  return text.slice(start, end);
}

function split(text: string, separator: Value, most: Value, fromEnd = false): string[] {
  const isBlank = typeof separator !== 'string';
  const parts = isBlank ? text.split(/\s+/).filter(Boolean) : text.split(separator);
  if (typeof most !== 'number' || most < 0 || most >= parts.length - 1) return parts;
  const joined = (some: string[]) => some.join(isBlank ? ' ' : separator);
  const cut = fromEnd ? parts.length - most : most;
  return fromEnd
    ? [joined(parts.slice(0, cut)), ...parts.slice(cut)]
    : [...parts.slice(0, cut), joined(parts.slice(cut))];
}

const capitalize = (text: string) => text.slice(0, 1).toUpperCase() + text.slice(1).toLowerCase();
const placeOf = (text: string, at: number) => (at < 0 ? at : indexable(text.slice(0, at)).length);

export const STRING_METHODS = {
  strip: (text, characters) => strip(text, characters, 'both'),
  lstrip: (text, characters) => strip(text, characters, 'start'),
  rstrip: (text, characters) => strip(text, characters, 'end'),
  split: (text, separator, most) => split(text, separator, most),
  rsplit: (text, separator, most) => split(text, separator, most, true),
  splitlines: (text) => (text === '' ? [] : text.replace(/\r?\n$/, '').split(/\r?\n/)),
  startswith: (text, starts) => [starts].flat().some((start) => text.startsWith(toText(start))),
  endswith: (text, ends) => [ends].flat().some((end) => text.endsWith(toText(end))),
  removeprefix: (text, start) => text.slice(text.startsWith(toText(start)) ? toText(start).length : 0),
  removesuffix: (text, end) =>
    text.slice(0, text.length - (text.endsWith(toText(end)) ? toText(end).length : 0)),
  replace: (text, from, to, most) => split(text, toText(from), most).join(toText(to)),
  find: (text, part) => placeOf(text, text.indexOf(toText(part))),
  rfind: (text, part) => placeOf(text, text.lastIndexOf(toText(part))),
  count: (text, part) => text.split(toText(part)).length - 1,
  join: (text, items) => itemsOf(items).map(toText).join(text),
  upper: (text) => text.toUpperCase(),
  lower: (text) => text.toLowerCase(),
  capitalize,
  title: (text) => text.replace(/\p{L}+/gu, capitalize),
  isdigit: (text) => /^\d+$/.test(text),
  format(text, ...values) {
    let next = 0;
    return text.replace(/\{\{|\}\}|\{(\d*)\}/g, (found, index?: string) =>
      index === undefined ? found.slice(1) : toText(values[index === '' ? next++ : Number(index)]),
    );
  },
} satisfies Methods<string>;

const LIST_METHODS: Methods<Value[]> = {
  append(list, item) {
    list.push(item);
    return null;
  },
  pop: (list, at = -1) => list.splice(toNumber(at), 1)[0],
  index: (list, item) => list.findIndex((other) => equals(item, other)),
};

const DICT_METHODS: Methods<Dict> = {
  get: (dict, key, fallback = null) => (dict.has(key) ? dict.get(key) : fallback),
  items: (dict) => [...dict],
  keys: (dict) => [...dict.keys()],
  values: (dict) => [...dict.values()],
};

function methodOf(self: Value, name: Value): Callable | undefined {
  const among = <Self>(methods: Methods<Self>, own: Self): Callable | undefined => {
    const method = typeof name === 'string' && Object.hasOwn(methods, name) ? methods[name] : undefined;
    // The only keywords of these methods are `sep` and `maxsplit`.
    return (
      method &&
      ((values, keywords) =>
        keywords.size > 0
          ? method(own, values[0] ?? keywords.get('sep'), keywords.get('maxsplit'))
          : method(own, ...values))
    );
  };
  if (typeof self === 'string') return among(STRING_METHODS, self);
  return Array.isArray(self)
    ? among(LIST_METHODS, self)
    : self instanceof Map
      ? among(DICT_METHODS, self)
      : undefined;
}

function ownItem(self: Value, key: Value): Value {
  if (self instanceof Map) return self.get(key);
  if (self instanceof Namespace) return self.fields.get(key);
  if (typeof key !== 'number') return undefined;
  return typeof self === 'string' ? indexable(self).at(key) : Array.isArray(self) ? self.at(key) : undefined;
}

/** `self.key` looks for a method first, and `self[key]` for an item. */
export function memberOf(self: Value, key: Value, isAttribute: boolean): Value {
  const item = ownItem(self, key);
  return isAttribute || item === undefined ? (methodOf(self, key) ?? item) : item;
}

export function sliceOf(self: Value, start: Value, stop: Value, by: Value): Value {
  if (typeof self !== 'string' && !Array.isArray(self))
    throw new TypeError(`${typeName(self)} cannot be sliced`);
  const items = typeof self === 'string' ? indexable(self) : self;
  const step = toNumber(by ?? 1);
  if (step === 0) throw new RangeError("a slice's step cannot be 0");
  const [least, most] = step > 0 ? [0, items.length] : [-1, items.length - 1];
  const bound = (given: Value, fallback: number) => {
    if (given === undefined || given === null) return fallback;
    const place = toNumber(given);
    return Math.min(Math.max(place < 0 ? place + items.length : place, least), most);
  };
  const [from, to] =
    step > 0 ? [bound(start, least), bound(stop, most)] : [bound(start, most), bound(stop, least)];
  const taken =
    step === 1
      ? items.slice(from, to)
      : Array.from({ length: Math.max(0, Math.ceil((to - from) / step)) }, (_, i) => items[from + i * step]);
  return typeof self === 'string' && Array.isArray(taken) ? taken.join('') : taken;
}
