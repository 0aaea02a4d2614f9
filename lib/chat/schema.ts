// Rewrites a JSON schema for XGrammar, which silently ignores some keywords and reads others too strictly.
import * as check from '../checks.js';
import { isObject } from './formats/schema-types.js';
import { numberRange } from './number-range.js';

/** No grammar that XGrammar writes enforces these. */
const UNENFORCED = [
  'not',
  'if',
  'dependentRequired',
  'dependentSchemas',
  'multipleOf',
  'uniqueItems',
  'contains',
];
const MAPS = ['properties', 'patternProperties', '$defs', 'definitions'];
const LISTS = ['anyOf', 'oneOf', 'allOf', 'prefixItems'];
const SINGLES = ['items', 'additionalProperties'];
const TYPES = ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'];
const MAX_DEPTH = 32;

const BOUNDS = ['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum'];

export interface Hooks {
  /** Gets the path of a keyword that the grammar will not enforce. */
  unenforced(path: string): void;
  /** A schema that stands for this EBNF. */
  embed(ebnf: string): object;
}

export function prepareSchema(given: unknown, path: string, hooks: Hooks, depth = 0): unknown {
  if (typeof given === 'boolean') return given;
  if (!isObject(given)) throw check.wrongType(path, 'a JSON schema', given);
  if (depth > MAX_DEPTH) throw new RangeError(`${path} is nested more than ${MAX_DEPTH} deep`);
  const inner = (value: unknown, at: string) => prepareSchema(value, `${path}.${at}`, hooks, depth + 1);
  const schema = { ...given };
  const drop = (keyword: string): void => {
    if (schema[keyword] !== undefined && schema[keyword] !== false) hooks.unenforced(`${path}.${keyword}`);
    delete schema[keyword];
  };
  UNENFORCED.forEach(drop);
  if (Array.isArray(schema.allOf) && (schema.allOf.length > 1 || schema.properties)) drop('allOf');
  if (schema.properties) ['anyOf', 'oneOf'].forEach(drop);
  if (typeof schema.pattern === 'string' && /\(\?<?[=!]|\\[1-9bBpP]/.test(schema.pattern)) {
    // Zod adds such a pattern to a format, which XGrammar knows by its name.
    if (schema.format === 'email') delete schema.pattern;
    else drop('pattern');
  }
  if (schema.pattern) ['minLength', 'maxLength'].forEach(drop);
  if (typeof schema.$ref === 'string' && !schema.$ref.startsWith('#')) drop('$ref');
  // The older way to write a tuple.
  if (Array.isArray(schema.items)) [schema.prefixItems, schema.items] = [schema.items, false];

  const types = [schema.type ?? []].flat().map((type) => check.oneOf(`${path}.type`, type, TYPES));
  if (schema.nullable === true && types.length > 0) schema.type = [...new Set([...types, 'null'])];
  const numeric = types.filter((type) => type === 'number' || type === 'integer');
  if (numeric.length > 0 && BOUNDS.some((bound) => bound in schema) && !schema.enum && !('const' in schema)) {
    const range = numberRange(schema, !numeric.includes('number'));
    if (!range) throw new RangeError(`${path} has bounds that no number meets`);
    const others = [schema.type].flat().filter((type) => type !== 'number' && type !== 'integer');
    return {
      anyOf: [
        hooks.embed(range),
        ...others.map((type) => inner({ ...schema, type, nullable: false }, 'type')),
      ],
    };
  }
  for (const keyword of MAPS) {
    const map = schema[keyword];
    if (map === undefined) continue;
    if (!isObject(map)) throw check.wrongType(`${path}.${keyword}`, 'an object', map);
    schema[keyword] = Object.fromEntries(
      Object.entries(map).map(([key, item]) => [key, inner(item, `${keyword}.${key}`)]),
    );
  }
  for (const keyword of LISTS) {
    if (schema[keyword] !== undefined)
      schema[keyword] = check.list(keyword, schema[keyword], (at, item) => inner(item, at));
  }
  for (const keyword of SINGLES)
    if (schema[keyword] !== undefined) schema[keyword] = inner(schema[keyword], keyword);

  // XGrammar allows only the properties and items that a schema lists. That keeps a model from inventing more,
  // but a schema that lists none must allow any.
  if (types.includes('object') && !schema.properties && !schema.patternProperties)
    schema.additionalProperties ??= true;
  if (types.includes('array') && !schema.prefixItems) schema.items ??= true;
  const listed = Object(schema.properties);
  const unlisted = check
    .list(`${path}.required`, schema.required ?? [], check.string)
    .filter((key) => !Object.hasOwn(listed, key));
  if (unlisted.length > 0)
    schema.properties = {
      ...listed,
      ...Object.fromEntries(unlisted.map((key) => [key, schema.additionalProperties || true])),
    };
  return schema;
}
