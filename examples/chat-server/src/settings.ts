import { parseArgs } from 'node:util';
import { z } from 'zod';
import { defaultModelsDir } from '../../../lib/model/hub.js';

const whole = (least: number) => z.coerce.number().int().min(least);

const FLAGS = z.object({
  model: z
    .string()
    .min(1)
    .default('HuggingFaceTB/SmolLM2-135M-Instruct')
    .describe('a repository, or a folder'),
  precision: z.enum(['int4', 'fp32']).default('int4').describe("int4 or fp32, for a repository's weights"),
  'models-dir': z.string().min(1).default(defaultModelsDir()).describe('keeps downloads'),
  python: z
    .string()
    .min(1)
    .optional()
    .describe('a Python that has requirements.txt; default: a new environment'),
  host: z.string().min(1).default('127.0.0.1').describe('the address to listen on'),
  port: whole(0).max(65535).default(8080).describe('0 takes a free one'),
  'cache-mib': whole(1).default(1024).describe('the size of the KV cache'),
  'kv-type': z
    .enum(['f32', 'f16', 'bf16', 'q8_0', 'q5_1', 'q5_0', 'q4_1', 'q4_0'])
    .default('f16')
    .describe('how keys and values are stored'),
  'store-dir': z.string().min(1).optional().describe('a folder that keeps the cache across restarts'),
  'store-mib': whole(1).default(16384).describe("that folder's size"),
  'store-url': z
    .url({ protocol: /^rediss?$/ })
    .optional()
    .describe('or a Valkey or Redis server, as redis://host:port'),
  threads: whole(1).optional().describe('default: all CPUs'),
  'max-sequences': whole(1).default(16).describe('requests that run together'),
  'max-queue': whole(0).default(256).describe('requests that may wait besides'),
  'max-body-kib': whole(1).default(256).describe('the largest request'),
});

export type Settings = z.infer<typeof FLAGS>;

export function usage(): string {
  const defaults: Record<string, unknown> = FLAGS.parse({});
  const lines = Object.entries(FLAGS.shape).map(([name, { description }]) => {
    const fallback = defaults[name] === undefined ? '' : `; default: ${defaults[name]}`;
    return `  --${name.padEnd(15)}${description}${fallback}`;
  });
  return ['An OpenAI-compatible chat server on pagewise/onnx.', ...lines].join('\n');
}

/** `undefined` if the arguments ask for help. */
export function readSettings(args: string[]): Settings | undefined {
  const strings = Object.fromEntries(
    Object.keys(FLAGS.shape).map((name) => [name, { type: 'string' as const }]),
  );
  const { values } = parseArgs({ args, options: { ...strings, help: { type: 'boolean', short: 'h' } } });
  if (values.help) return undefined;
  const { data, error } = FLAGS.safeParse(values);
  if (error)
    throw new RangeError(
      error.issues.map(({ path, message }) => `--${path.join('.')}: ${message}`).join('\n'),
    );
  return data;
}
