import { parseArgs } from 'node:util';
import { z } from 'zod';
import { defaultModelsDir } from '../gguf/hub/client.js';
import { KV_TYPES } from '../layer-types.js';
import { SAMPLING_FLAGS, type SamplingFlag } from './sampling-flags.js';

const whole = (min: number) => z.coerce.number().int().min(min);
const several = <Item extends z.ZodType>(item: Item) => z.array(item).optional();
const ORIGIN = z
  .string()
  .regex(/^(\*|[a-z][\w+.-]*:\/\/[^/\s]+\/?)$/i, 'expected * or an origin, such as http://localhost:3000')
  .transform((origin) => origin.replace(/\/$/, '').toLowerCase());
const HOST = z.string().regex(/^(\*|[\w.-]+)$/, 'expected * or a name with no port');
const REPEATABLE = ['api-key', 'allow-host', 'cors-origin'];
const SAMPLING = Object.fromEntries(
  Object.entries(SAMPLING_FLAGS).map(([name, help]) => [name, z.string().optional().describe(help)]),
) as Record<SamplingFlag, z.ZodOptional<z.ZodString>>;

const FLAGS = z.object({
  model: z.string().min(1).optional().describe("a GGUF file, a repository, or an ONNX model's folder"),
  'models-dir': z.string().min(1).default(defaultModelsDir()).describe('keeps downloads'),
  'chat-template': z
    .string()
    .min(1)
    .optional()
    .describe("a file with a Jinja template, in place of the model's"),
  host: z.string().min(1).default('127.0.0.1').describe('the address to listen on'),
  port: whole(0).max(65535).default(8080).describe('0 takes a free one'),
  'api-key': several(z.string().min(1)).describe(
    'a key that clients must send; each has its own cache; default: PAGEWISE_API_KEY',
  ),
  'allow-host': several(HOST).describe('a name that clients may use for this server, if it has no key'),
  'cors-origin': several(ORIGIN).describe('an origin whose pages may call this server'),
  ...SAMPLING,
  shift: z.boolean().optional().describe('reuses text that has moved within a prompt, which is approximate'),
  'no-speculate': z
    .boolean()
    .optional()
    .describe('verifies no guessed tokens, and computes nothing while idle'),
  'cache-mib': whole(1)
    .optional()
    .describe(
      "the KV cache's size; default: the model's context, within half of the memory that the weights leave",
    ),
  'kv-type': z
    .enum(KV_TYPES)
    .optional()
    .describe('how keys and values are stored; default: i16 on x86, else f16'),
  'store-dir': z.string().min(1).optional().describe('a folder that keeps the cache across restarts'),
  'store-mib': whole(1).default(16384).describe("that folder's size"),
  'store-url': z
    .url({ protocol: /^rediss?$/ })
    .optional()
    .describe('or a Valkey or Redis server, as redis://host:port'),
  threads: whole(1).optional().describe('default: one for each physical performance core'),
  'max-sequences': whole(1).default(16).describe('requests that run together'),
  'max-queue': whole(0).default(256).describe('requests that may wait besides'),
  'max-body-kib': whole(1).default(8192).describe('the largest request'),
});

export type Settings = z.infer<typeof FLAGS>;

/** `heading` says what the command does. */
export function usage(heading: string): string {
  const defaults: Record<string, unknown> = FLAGS.parse({});
  const lines = Object.entries(FLAGS.shape).map(([name, { description }]) => {
    const fallback = defaults[name] === undefined ? '' : `; default: ${defaults[name]}`;
    return `  --${name.padEnd(20)}${description}${fallback}`;
  });
  return [heading, '', ...lines].join('\n');
}

/** `undefined` if the arguments ask for help. */
export function readSettings(args: string[]): Settings | undefined {
  const strings = Object.fromEntries(
    Object.keys(FLAGS.shape).map((name) => [
      name,
      { type: 'string' as const, multiple: REPEATABLE.includes(name) },
    ]),
  );
  const switches = {
    shift: { type: 'boolean' },
    'no-speculate': { type: 'boolean' },
    help: { type: 'boolean', short: 'h' },
  } as const;
  const { values } = parseArgs({ args, options: { ...strings, ...switches } });
  if (values.help) return undefined;
  const key = process.env.PAGEWISE_API_KEY;
  const { data, error } = FLAGS.safeParse({ 'api-key': key === undefined ? undefined : [key], ...values });
  if (error)
    throw new RangeError(
      error.issues.map(({ path, message }) => `--${String(path[0])}: ${message}`).join('\n'),
    );
  if (data['store-dir'] && data['store-url'])
    throw new RangeError('give --store-dir or --store-url, not both');
  return data;
}
