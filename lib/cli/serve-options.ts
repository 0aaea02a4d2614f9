import { parseArgs } from 'node:util';
import { z } from 'zod';
import { KV_TYPES } from '../layer-types.js';
import { defaultModelsDir } from '../model/hub.js';

const whole = (min: number) => z.coerce.number().int().min(min);

const FLAGS = z.object({
  model: z.string().min(1).optional().describe("a GGUF file, a repository, or an ONNX model's folder"),
  precision: z.enum(['int4', 'fp32']).optional().describe('int4 or fp32: runs a repository as ONNX'),
  'models-dir': z.string().min(1).default(defaultModelsDir()).describe('keeps downloads'),
  python: z.string().min(1).optional().describe('a Python that can export ONNX; default: a new environment'),
  host: z.string().min(1).default('127.0.0.1').describe('the address to listen on'),
  port: whole(0).max(65535).default(8080).describe('0 takes a free one'),
  'api-key': z
    .string()
    .min(1)
    .optional()
    .describe('the key that clients must send; default: PAGEWISE_API_KEY'),
  shift: z.boolean().optional().describe('reuses text that has moved within a prompt, which is approximate'),
  'cache-mib': whole(1).default(1024).describe('the size of the KV cache'),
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
  threads: whole(1).optional().describe('default: all CPUs'),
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
    return `  --${name.padEnd(15)}${description}${fallback}`;
  });
  return [heading, '', ...lines].join('\n');
}

/** `undefined` if the arguments ask for help. */
export function readSettings(args: string[]): Settings | undefined {
  const strings = Object.fromEntries(
    Object.keys(FLAGS.shape).map((name) => [name, { type: 'string' as const }]),
  );
  const switches = { shift: { type: 'boolean' }, help: { type: 'boolean', short: 'h' } } as const;
  const { values } = parseArgs({ args, options: { ...strings, ...switches } });
  if (values.help) return undefined;
  const { data, error } = FLAGS.safeParse({ 'api-key': process.env.PAGEWISE_API_KEY, ...values });
  if (error)
    throw new RangeError(
      error.issues.map(({ path, message }) => `--${path.join('.')}: ${message}`).join('\n'),
    );
  if (data['store-dir'] && data['store-url'])
    throw new RangeError('give --store-dir or --store-url, not both');
  return data;
}
