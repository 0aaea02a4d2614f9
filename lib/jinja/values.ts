// A template's values, which behave as Python's do. Jinja's Undefined is `undefined`, and a tuple is a list.

export type Keywords = ReadonlyMap<string, Value>;
export type Callable = (values: Value[], keywords: Keywords) => Value;
export type Dict = Map<Value, Value>;
export type Value = undefined | null | boolean | number | string | Value[] | Dict | Namespace | Callable;

/** An object with attributes: what `namespace()` makes, and `loop`. */
export class Namespace {
  readonly fields: Dict;

  constructor(fields: Iterable<readonly [Value, Value]>) {
    this.fields = new Map(fields);
  }
}

/** From JSON. A key whose value is undefined is left out. */
export function toValue(given: unknown): Value {
  if (Array.isArray(given)) return given.map(toValue);
  if (typeof given !== 'object' || given === null) return given as Value;
  const dict: Dict = new Map();
  for (const [key, item] of Object.entries(given)) if (item !== undefined) dict.set(key, toValue(item));
  return dict;
}

export const isTrue = (value: Value): boolean =>
  Array.isArray(value) ? value.length > 0 : value instanceof Map ? value.size > 0 : Boolean(value);

/** Python counts a string in code points. */
export const indexable = (text: string) => (/[\ud800-\udfff]/.test(text) ? [...text] : text);

/** What a loop goes over. Python would refuse None, which is a common way to give no tools. */
export function itemsOf(value: Value): Value[] {
  if (Array.isArray(value)) return value;
  if (value instanceof Map) return [...value.keys()];
  if (typeof value === 'string') return [...value];
  if (value === undefined || value === null) return [];
  throw new TypeError(`${typeName(value)} is not iterable`);
}

export function equals(a: Value, b: Value): boolean {
  if (Array.isArray(a) && Array.isArray(b))
    return a.length === b.length && a.every((item, i) => equals(item, b[i]));
  if (a instanceof Map && b instanceof Map)
    return a.size === b.size && [...a].every(([key, item]) => equals(item, b.get(key)));
  const plain = (value: Value) => (typeof value === 'boolean' ? Number(value) : value);
  return plain(a) === plain(b);
}

export function compare(a: Value, b: Value): number {
  if (typeof a === 'string' && typeof b === 'string') return a < b ? -1 : Number(a > b);
  return toNumber(a) - toNumber(b);
}

export function contains(whole: Value, part: Value): boolean {
  if (typeof whole === 'string') return whole.includes(toText(part));
  return whole instanceof Map ? whole.has(part) : itemsOf(whole).some((item) => equals(item, part));
}

export function toNumber(value: Value): number {
  if (typeof value === 'number' || typeof value === 'boolean') return Number(value);
  throw new TypeError(`${typeName(value)} is not a number`);
}

/** Its kind only, since an error must not quote a message. */
export function typeName(value: Value): string {
  if (value === undefined || value === null) return value === null ? 'None' : 'an undefined value';
  return Array.isArray(value) ? 'a list' : value instanceof Map ? 'a dict' : `a ${typeof value}`;
}

const ESCAPES: Partial<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t', '\\': '\\\\' };

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const spell = (found: string) =>
    ESCAPES[found] ?? `\\x${found.charCodeAt(0).toString(16).padStart(2, '0')}`;
  return quote + text.replace(/[\\\p{Cc}]/gu, spell).replaceAll(quote, `\\${quote}`) + quote;
}

export function repr(value: Value): string {
  if (typeof value === 'string') return quoted(value);
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  if (typeof value === 'number') return String(value);
  if (Array.isArray(value)) return `[${value.map(repr).join(', ')}]`;
  if (value instanceof Map)
    return `{${Array.from(value, ([key, item]) => `${repr(key)}: ${repr(item)}`).join(', ')}}`;
  return value === null ? 'None' : '';
}

export const toText = (value: Value): string => (typeof value === 'string' ? value : repr(value));

/** As `json.dumps`. */
export function toJson(
  whole: Value,
  options: { indent: Value; separators: Value; sorts: boolean; isAscii: boolean },
): string {
  const { indent, separators, sorts, isAscii } = options;
  const step =
    typeof indent === 'number' ? ' '.repeat(indent) : typeof indent === 'string' ? indent : undefined;
  const [comma = step === undefined ? ', ' : ',', colon = ': '] = itemsOf(separators).map(toText);
  const write = (value: Value, margin: string): string => {
    if (!Array.isArray(value) && !(value instanceof Map)) return JSON.stringify(value ?? null) ?? 'null';
    const inner = step === undefined ? '' : margin + step;
    const entries = value instanceof Map ? [...value] : [];
    if (sorts) entries.sort(([a], [b]) => compare(a, b));
    const parts = Array.isArray(value)
      ? value.map((item) => write(item, inner))
      : entries.map(([key, item]) => JSON.stringify(toText(key)) + colon + write(item, inner));
    const body = parts.length === 0 ? '' : inner + parts.join(comma + inner) + margin;
    return Array.isArray(value) ? `[${body}]` : `{${body}}`;
  };
  const json = write(whole, step === undefined ? '' : '\n');
  const spell = (found: string) => `\\u${found.charCodeAt(0).toString(16).padStart(4, '0')}`;
  // Noncharacters stay, since a prompt's builder marks its text with them.
  return isAscii ? json.replace(/[\x7f-\ufdcf\ufdf0-\uffff]/g, spell) : json;
}
