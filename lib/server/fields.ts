// Schema helpers for every protocol's requests. Each field is honoured, or is a hint that can safely be
// ignored, or is refused by name. Nothing that could change the answer is ignored silently.
import { z } from 'zod';
import type { ChatRequest } from '../chat/index.js';
import { MAX_MESSAGES } from '../chat/limits.js';
import { isObject } from '../checks.js';
import { MAX_SALT_LENGTH } from './scopes.js';

/** How many of a request's faults its error names. */
export const MAX_FAULTS = 5;
/** Of any array that is checked. A Responses request has up to three items for each of a chat's messages. */
const MAX_ITEMS = 3 * MAX_MESSAGES;
const UNSUPPORTED = 'is not supported by this server';
const isEmpty = (value: unknown) => value === null || (Array.isArray(value) && value.length === 0);

/**
 * An object whose unknown fields are refused, unless they are `null` or `[]`. Even `false` or `{}` may ask for
 * a feature.
 */
export function fields<Shape extends z.ZodRawShape>(shape: Shape) {
  // Zod's own check would report on every one of them.
  const refuseUnknown = (given: Record<string, unknown>, context: z.RefinementCtx) => {
    const unknown = Object.keys(given).filter((name) => !Object.hasOwn(shape, name) && !isEmpty(given[name]));
    for (const name of unknown.slice(0, MAX_FAULTS))
      context.addIssue({ code: 'custom', path: [name], message: UNSUPPORTED });
  };
  const object = z.looseObject(shape).superRefine(refuseUnknown, { when: ({ value }) => isObject(value) });
  return object as unknown as z.ZodObject<Shape>;
}

/** Clients send `null` for what they leave out. */
export function optional<Schema extends z.ZodType>(schema: Schema) {
  return schema
    .nullable()
    .transform((value) => value ?? undefined)
    .optional();
}

/** Fields that are accepted and ignored, since they cannot change the answer or are only suggestions. */
export function hints<Name extends string>(...names: Name[]) {
  const anything = z.unknown().optional();
  return Object.fromEntries(names.map((name) => [name, anything])) as Record<Name, typeof anything>;
}

/** A field that is accepted only with these values, which describe what the server does anyway. */
export function only(...values: (string | boolean)[]) {
  return optional(z.literal(values, `${UNSUPPORTED}, except as ${JSON.stringify(values[0])}`));
}

type Variants = Parameters<typeof z.discriminatedUnion>[1];

/** One of several objects, told apart by `key`. Any other, such as an image, is refused by its name. */
export function oneOf<const Known extends Variants>(key: string, variants: Known) {
  return z.discriminatedUnion(key, variants, {
    error: ({ code, input }) => {
      const name = code === 'invalid_union' ? (input as Record<string, unknown>)[key] : undefined;
      return typeof name === 'string' ? `${JSON.stringify(name.slice(0, 64))} ${UNSUPPORTED}` : undefined;
    },
  });
}

/**
 * An array that is checked only up to its first invalid item. Zod would report on every item, and with millions
 * that blocks the other clients.
 */
export function list<Element extends z.ZodType>(element: Element) {
  return z
    .array(z.unknown())
    .max(MAX_ITEMS)
    .transform((items, context) => {
      const checked: z.output<Element>[] = [];
      for (const item of items) {
        const result = element.safeParse(item);
        if (!result.success) {
          for (const { path, message } of result.error.issues.slice(0, MAX_FAULTS))
            context.issues.push({ code: 'custom', input: item, path: [checked.length, ...path], message });
          return z.NEVER;
        }
        checked.push(result.data);
      }
      return checked;
    });
}

/** A list for which one string may stand. `wrap` makes that string an element. */
export function stringOrList<Element extends z.ZodType>(element: Element, wrap: (text: string) => unknown) {
  return z.preprocess((value) => (typeof value === 'string' ? [wrap(value)] : value), list(element));
}

export const JSON_OBJECT = z.custom<Record<string, unknown>>(isObject, 'expected an object');
export const COUNT = z.int().min(1);
export const TOP_LOGPROBS = z.int().min(0).max(20);
/** Empty stop strings, as from a form that was left blank, are ignored. */
export const STOP_STRINGS = stringOrList(z.string().max(256), (stop) => stop)
  .refine((stops) => stops.length <= 64, 'expected at most 64 strings')
  .transform((stops) => stops.filter(Boolean));
const PENALTY = optional(z.number().min(-2).max(2));

/** The most tokens of a reply. To llama-server and its clients, -1 means no limit. */
export function tokenLimit(least: number) {
  const count = z
    .int()
    .refine((given) => given === -1 || given >= least, `expected at least ${least}, or -1`);
  return optional(count.transform((given) => (given === -1 ? Number.MAX_SAFE_INTEGER : given)));
}

/** The fields that mean the same on every route. Those that a protocol lacks are as vLLM names them. */
export const SAMPLING = {
  model: optional(z.string()),
  stream: optional(z.boolean()),
  temperature: optional(z.number().min(0).max(2)),
  top_p: optional(z.number().min(0).max(1)),
  top_k: optional(z.int32().min(-1)),
  min_p: optional(z.number().min(0).max(1)),
  seed: optional(z.int()),
  presence_penalty: PENALTY,
  frequency_penalty: PENALTY,
  repetition_penalty: optional(z.number().min(0.01).max(100)),
  logit_bias: optional(z.record(z.string().regex(/^\d+$/), z.number().min(-100).max(100))),
  cache_salt: optional(z.string().max(MAX_SALT_LENGTH)),
  speculate: optional(z.boolean()),
  ...hints('metadata', 'service_tier'),
};

/** Those of every route that takes messages. */
export const COMMON = { ...SAMPLING, chat_template_kwargs: optional(JSON_OBJECT) };

/** What clients that were written for llama-server add. */
export const LLAMA_SERVER = {
  repeat_penalty: SAMPLING.repetition_penalty,
  ...hints('cache_prompt', 'id_slot', 'timings_per_token', 'return_progress'),
};

/** Each choice has a copy of them. */
const MAX_BIASES = 65_536;

export function samplingOptions(body: z.output<z.ZodObject<typeof SAMPLING>> & { n?: number }) {
  if (Object.keys(body.logit_bias ?? {}).length * (body.n ?? 1) > MAX_BIASES)
    throw new z.ZodError([
      {
        code: 'custom',
        path: ['logit_bias'],
        message: `expected at most ${MAX_BIASES} entries, counted once for each choice`,
      },
    ]);
  return {
    temperature: body.temperature,
    topP: body.top_p,
    topK: body.top_k === -1 ? 0 : body.top_k,
    minP: body.min_p,
    seed: body.seed,
    presencePenalty: body.presence_penalty,
    frequencyPenalty: body.frequency_penalty,
    repetitionPenalty: body.repetition_penalty,
    logitBias: body.logit_bias,
    speculate: body.speculate,
    scope: body.cache_salt,
  };
}

export function commonOptions(
  body: z.output<z.ZodObject<typeof COMMON>> & { n?: number },
): Partial<ChatRequest> {
  return { ...samplingOptions(body), templateVariables: body.chat_template_kwargs };
}

/** A message's parts are blocks of text, which must not run into each other. */
export function joinParts(parts: readonly { text: string }[]): string {
  return parts.map(({ text }) => text).join('\n');
}
