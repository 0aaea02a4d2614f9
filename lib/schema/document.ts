// A schema as a whole: its size, and what its references point to.
import { isObject } from '../checks.js';

const MAX_CHARACTERS = 8_000_000;
const MAX_URL_LENGTH = 2048;
/** Stands for the address of a schema that gives none. Nothing is ever fetched. */
const NO_ADDRESS = 'schema:/';
/** The keys of these are names, and not keywords. */
const MAPS = ['properties', 'patternProperties', '$defs', 'definitions', 'dependencies', 'dependentSchemas'];
const DATA = ['const', 'enum', 'default', 'examples'];

export interface Located {
  value: unknown;
  path: string;
}

/** The part before any `#`, and the part after it. */
function resolveUrl(reference: string, base: string): [address: string, fragment: string] | undefined {
  try {
    const [address = '', fragment = ''] = reference.split('#');
    const resolved = address === '' ? base : new URL(address, base).href;
    return resolved.length > MAX_URL_LENGTH ? undefined : [resolved, decodeURIComponent(fragment)];
  } catch {
    return undefined;
  }
}

export class Document {
  readonly root: Located;
  /** The address against which each `$ref` is resolved, by the object that has it. */
  readonly #bases = new Map<unknown, string>();
  /** By address and anchor. */
  readonly #named = new Map<string, Located>();
  #characters = 0;

  /** The caller has bounded the schema's depth and its number of values. */
  constructor(schema: unknown, path: string) {
    this.root = { value: schema, path };
    this.#named.set(`${NO_ADDRESS}#`, this.root);
    this.#visit(this.root, 'schema', NO_ADDRESS);
  }

  /** What the `$ref` of `holder` points to, if that is within this schema. */
  resolve(holder: unknown, reference: string): Located | undefined {
    const found = this.#find(reference, this.#bases.get(holder) ?? NO_ADDRESS);
    // Generators often give every part an `id`, and still point from the root.
    return found ?? (reference.startsWith('#') ? this.#find(reference, NO_ADDRESS) : undefined);
  }

  #find(reference: string, base: string): Located | undefined {
    const [address, fragment = ''] = resolveUrl(reference, base) ?? [];
    if (!fragment.startsWith('/')) return this.#named.get(`${address}#${fragment}`);
    let found = this.#named.get(`${address}#`);
    for (const part of fragment.split('/').slice(1)) {
      const key = part.replaceAll('~1', '/').replaceAll('~0', '~');
      if (typeof found?.value !== 'object' || !Object.hasOwn(found.value ?? {}, key)) return undefined;
      found = { value: Object(found.value)[key], path: `${found.path}.${key}` };
    }
    return found;
  }

  #visit(located: Located, role: 'schema' | 'map' | 'data', outerBase: string): void {
    const { value, path } = located;
    const name = this.root.path;
    if (typeof value === 'string') this.#characters += value.length;
    if (this.#characters > MAX_CHARACTERS)
      throw new RangeError(`${name} has more than the limit of ${MAX_CHARACTERS} characters`);
    if (typeof value !== 'object' || value === null) return;
    const isSchema = role === 'schema' && isObject(value);
    const base = isSchema ? this.#note(value, located, outerBase) : outerBase;
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
      if (typeof key === 'string') this.#characters += key.length;
      const isData = role === 'data' || (isSchema && DATA.includes(`${key}`));
      const inner = isData ? 'data' : isSchema && MAPS.includes(`${key}`) ? 'map' : 'schema';
      this.#visit({ value: Object(value)[key], path: `${path}.${key}` }, inner, base);
    }
  }

  /** Records the names that a schema gives itself, and returns its address. */
  #note(schema: Record<string, unknown>, located: Located, outerBase: string): string {
    const id = schema.$id ?? schema.id;
    const [base, anchor] = (typeof id === 'string' && resolveUrl(id, outerBase)) || [outerBase, undefined];
    for (const name of [anchor, schema.$anchor]) {
      if (typeof name === 'string' && !this.#named.has(`${base}#${name}`))
        this.#named.set(`${base}#${name}`, located);
    }
    if (schema.$ref !== undefined) this.#bases.set(schema, base);
    return base;
  }
}
