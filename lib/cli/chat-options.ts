import { parseArgs } from 'node:util';
import * as check from '../checks.js';
import { KV_TYPES } from '../layer-types.js';
import { defaultKvType } from '../model/default-type.js';
import { SAMPLING_FLAGS, type SamplingFlag, toNumber, toSampling } from './sampling-flags.js';

const DEFAULT_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

export const USAGE = `usage: pagewise chat [options] [message ...]

Chats with a GGUF model. Each argument is one turn. With none, each line that you type is one.

  --demo            hold a short sample conversation
  --model M         a GGUF file, or a Hugging Face repository as owner/name or
                    owner/name:Q4_K_M (default ${DEFAULT_MODEL})
  --system TEXT     a system message
  --chat-template FILE
                    a Jinja template to use in place of the model's
  --max-tokens N    the longest reply (default 1024)
  --kv-type TYPE    of keys and values, such as i8 or q4_0 (default ${defaultKvType()})
  --cache-mib N     default: the model's context, within half of the memory
                    that the weights leave
  --threads N       default: one for each physical performance core
  --no-speculate    verify no guessed tokens, and compute nothing while idle
  --models-dir DIR  where downloads are kept (default: pagewise in HF_HOME)

Sampling, which with --demo takes the likeliest token:

${Object.entries(SAMPLING_FLAGS)
  .map(([name, help]) => `  --${name.padEnd(20)}${help}`)
  .join('\n')}`;

const DEMO = ['What is the capital of France?', 'And of Italy?', 'Name one famous building there.'];

const text = { type: 'string' } as const;
const flag = { type: 'boolean', default: false } as const;

const SAMPLING = Object.fromEntries(Object.keys(SAMPLING_FLAGS).map((name) => [name, text])) as Record<
  SamplingFlag,
  typeof text
>;

export function parseOptions(args: string[]) {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      help: flag,
      demo: flag,
      'no-speculate': flag,
      model: { ...text, default: DEFAULT_MODEL },
      system: text,
      'chat-template': text,
      'max-tokens': { ...text, default: '1024' },
      ...SAMPLING,
      'kv-type': { ...text, default: defaultKvType() },
      'cache-mib': text,
      threads: text,
      'models-dir': text,
    },
  });
  const count = (name: string, value: string) => check.integer(name, toNumber(value), 1);
  const { 'cache-mib': cacheMib } = values;
  const type = check.oneOf('--kv-type', values['kv-type'], KV_TYPES);
  return {
    help: values.help,
    messages: [...(values.demo ? DEMO : []), ...positionals],
    model: values.model,
    modelsDir: values['models-dir'],
    system: values.system,
    templateFile: values['chat-template'],
    load: {
      keyType: type,
      valueType: type,
      maxBytes: cacheMib === undefined ? ('auto' as const) : count('--cache-mib', cacheMib) * 2 ** 20,
      threads: values.threads === undefined ? undefined : count('--threads', values.threads),
      maxSequences: 1,
    },
    maxTokens: count('--max-tokens', values['max-tokens']),
    speculate: !values['no-speculate'],
    sampling: toSampling({ ...(values.demo && { temperature: '0' }), ...values }),
  };
}

export type ChatOptions = ReturnType<typeof parseOptions>;
