// What a tool's schema says of its parameters, for formats that do not write JSON.
import { isObject } from '../../checks.js';
import { TYPES } from '../../schema/rules.js';
import type { JsonSchema } from '../types.js';

/** How deeply references and choices are followed. Past that, a value may have any type. */
const MAX_DEPTH = 32;
const NAMES = new Set<unknown>([...TYPES, 'integer']);

export function typeOf(value: unknown): string {
  return value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value;
}

/** It remembers its answers, since many parameters and many calls may share one large definition. */
export class SchemaTypes {
  readonly #parameters: ReadonlyMap<string, unknown>;
  readonly #root: JsonSchema;
  readonly #known = new Map<unknown, string[]>();

  constructor(root: JsonSchema) {
    this.#root = root;
    const { properties } = typeof root.$ref === 'string' ? this.resolve(root.$ref) : root;
    this.#parameters = new Map(isObject(properties) ? Object.entries(properties) : []);
  }

  ofParameter(key: string): string[] {
    return this.of(this.#parameters.get(key));
  }

  /** The JSON types that a value may have, with 'number' for integers too. None means any. */
  of(schema: unknown, depth = 0): string[] {
    if (!isObject(schema) || depth > MAX_DEPTH) return [];
    if (!this.#known.has(schema)) {
      // For a schema that refers to itself.
      this.#known.set(schema, []);
      this.#known.set(schema, [...new Set(this.#find(schema, depth + 1))]);
    }
    return this.#known.get(schema) as string[];
  }

  #find(schema: JsonSchema, depth: number): string[] {
    if (typeof schema.$ref === 'string') return this.of(this.resolve(schema.$ref), depth);
    if (schema.type !== undefined) {
      const types = [schema.type, schema.nullable ? 'null' : []].flat();
      return types
        .filter((type) => NAMES.has(type))
        .map((type) => (type === 'integer' ? 'number' : `${type}`));
    }
    if (Array.isArray(schema.enum)) return schema.enum.map(typeOf);
    if ('const' in schema) return [typeOf(schema.const)];
    return [schema.anyOf ?? schema.oneOf ?? schema.allOf ?? []]
      .flat()
      .flatMap((choice) => this.of(choice, depth));
  }

  /** Follows a reference such as `#/$defs/Unit`. */
  resolve(reference: string): JsonSchema {
    let target: unknown = this.#root;
    for (const key of reference.split('/').slice(1)) target = isObject(target) ? target[key] : undefined;
    return isObject(target) ? target : {};
  }
}
