// Gives a template the tools in a form that it can read, and from which the model sees every field.
import { isObject } from '../checks.js';
import { argumentsOf } from './formats/format.js';
import { SchemaTypes } from './formats/schema-types.js';
import { spacedJson } from './formats/write-calls.js';
import type { Habits } from './habits.js';
import { MAX_NESTING } from './limits.js';
import type { JsonSchema, Tool } from './types.js';

/** A request's references are replaced by their targets until those have added this many schemas. */
const MAX_INLINED = 5000;

const ANY = { type: 'string', description: 'A sample.' };
/** The keywords that tell a model what to write, each with a sample value. */
const SAMPLES: Readonly<Record<string, unknown>> = {
  ...Object.fromEntries(
    [
      'minimum',
      'maximum',
      'exclusiveMinimum',
      'exclusiveMaximum',
      'multipleOf',
      'minLength',
      'maxLength',
      'minItems',
      'maxItems',
    ].map((name) => [name, 7]),
  ),
  ...Object.fromEntries(
    ['anyOf', 'oneOf', 'allOf', 'prefixItems'].map((name) => [name, [ANY, { type: 'number' }]]),
  ),
  ...Object.fromEntries(['const', 'default', 'pattern', 'format'].map((name) => [name, 'sample'])),
  enum: ['sample'],
  items: ANY,
  properties: { sample: ANY },
  additionalProperties: ANY,
};

class Declarer {
  readonly #habits: Habits;
  #left = MAX_INLINED;

  constructor(habits: Habits) {
    this.#habits = habits;
  }

  parametersOf(tool: Tool): JsonSchema {
    const root = argumentsOf(tool);
    const { $defs, definitions, ...inlined } = this.#inlined(root, new SchemaTypes(root), []) as JsonSchema;
    return this.#readable(inlined, new SchemaTypes(root), true);
  }

  /** A reference within its own target, or past the bound, leaves only its types. */
  #inlined(value: unknown, root: SchemaTypes, within: readonly string[], depth = 0): unknown {
    if (Array.isArray(value)) return value.map((item) => this.#inlined(item, root, within, depth + 1));
    if (!isObject(value)) return value;
    if (within.length > 0) this.#left--;
    const { $ref: reference, ...rest } = value;
    if (typeof reference !== 'string') {
      const isLeft = (key: string) => depth === 0 && (key === '$defs' || key === 'definitions');
      return Object.fromEntries(
        Object.entries(value).map(([key, item]) => [
          key,
          isLeft(key) ? undefined : this.#inlined(item, root, within, depth + 1),
        ]),
      );
    }
    if (within.includes(reference) || this.#left < 0 || depth + within.length > MAX_NESTING)
      return { type: root.of(value)[0], ...rest };
    return this.#inlined({ ...root.resolve(reference), ...rest }, root, [...within, reference], depth);
  }

  /** Such templates need one `type` for each schema. What they would leave out goes into its description. */
  #readable(schema: unknown, root: SchemaTypes, isRoot = false): JsonSchema {
    let given = isObject(schema) ? schema : {};
    const types = root.of(given);
    const choices = [given.anyOf ?? given.oneOf ?? given.allOf ?? []]
      .flat()
      .filter((choice) => Object(choice).type !== 'null');
    if (choices.length === 1 && isObject(choices[0])) {
      const { anyOf, oneOf, allOf, ...rest } = given;
      given = { ...choices[0], ...rest };
    }
    const listed = [given.type].flat().find((one) => typeof one === 'string' && one !== 'null');
    const type = String(listed ?? types.find((one) => one !== 'null') ?? 'string');
    const isHidden = (keyword: string) =>
      !isRoot &&
      Object.hasOwn(SAMPLES, keyword) &&
      !(keyword === 'additionalProperties' && !isObject(given[keyword])) &&
      !this.#habits.shows(keyword, PROBED_TYPES.includes(type) ? type : 'string', SAMPLES[keyword]);
    const hidden = Object.entries(given).filter(([keyword]) => isHidden(keyword));
    const shown = Object.fromEntries(Object.entries(given).filter(([keyword]) => !isHidden(keyword)));
    const properties = Object.entries(isObject(shown.properties) ? shown.properties : {});
    return {
      ...shown,
      type,
      ...(hidden.length > 0 && {
        description: `${given.description ?? ''} ${spacedJson(Object.fromEntries(hidden))}`.trim(),
      }),
      ...(types.includes('null') && { nullable: true }),
      ...(type === 'object' && {
        properties: Object.fromEntries(
          properties.map(([key, property]) => [key, this.#readable(property, root)]),
        ),
      }),
      ...(isObject(shown.items) && { items: this.#readable(shown.items, root) }),
    };
  }
}

const PROBED_TYPES = ['string', 'number', 'integer', 'boolean', 'array', 'object'];

/** A template that prints the whole schema gets it as it is. */
export function declare(tools: readonly Tool[], habits: Habits): object[] {
  const declarer = new Declarer(habits);
  const isVerbatim = !habits.showsTools || habits.showsDefinitions;
  const none = habits.needsParameters ? { type: 'object', properties: {}, required: [] } : undefined;
  return tools.map((tool) => {
    const parameters =
      (tool.parameters && (isVerbatim ? tool.parameters : declarer.parametersOf(tool))) ?? none;
    const description = isVerbatim ? tool.description : (tool.description ?? '');
    return { type: 'function', function: { name: tool.name, description, parameters } };
  });
}
