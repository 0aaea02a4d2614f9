// What a tool's schema says of its parameters, for formats that do not write JSON.
import type { JsonSchema } from '../types.js';

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export function typeOf(value: unknown): string {
  return value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value;
}

/** Follows a reference such as `#/$defs/Unit`. */
export function resolve(schema: unknown, root: JsonSchema): JsonSchema {
  if (!isObject(schema)) return {};
  if (typeof schema.$ref !== 'string') return schema;
  let target: unknown = root;
  for (const key of schema.$ref.split('/').slice(1)) target = isObject(target) ? target[key] : undefined;
  return isObject(target) ? target : {};
}

export function propertiesOf(schema: JsonSchema): Map<string, unknown> {
  return new Map(isObject(schema.properties) ? Object.entries(schema.properties) : []);
}

/** The JSON types that a value may have, with 'number' for integers too. None means any. */
export function typesOf(given: unknown, root: JsonSchema, seen = new Set<JsonSchema>()): string[] {
  const schema = resolve(given, root);
  if (seen.has(schema)) return [];
  seen.add(schema);
  if (schema.type !== undefined) {
    const types = [schema.type, schema.nullable ? 'null' : []].flat();
    return types.map((type) => (type === 'integer' ? 'number' : String(type)));
  }
  if (Array.isArray(schema.enum)) return schema.enum.map(typeOf);
  if ('const' in schema) return [typeOf(schema.const)];
  return [schema.anyOf ?? schema.oneOf ?? schema.allOf ?? []]
    .flat()
    .flatMap((choice) => typesOf(choice, root, seen));
}
