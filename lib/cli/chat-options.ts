import { parseArgs } from 'node:util';
import * as check from '../checks.js';
import { KV_TYPES } from '../layer-types.js';
import { defaultKvType } from '../model/default-type.js';

const DEFAULT_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

export const USAGE = `usage: pagewise chat [options] [message ...]

Chats with a GGUF model. Each argument is one turn. With none, each line that you type is one.

  --demo            hold a short sample conversation
  --model M         a GGUF file, or a Hugging Face repository as owner/name or
                    owner/name:Q4_K_M (default ${DEFAULT_MODEL})
  --system TEXT     a system message
  --max-tokens N    the longest reply (default 1024)
  --temperature T   0 takes the likeliest token (default 0.7, or 0 with --demo)
  --kv-type TYPE    of keys and values, such as i8 or q4_0 (default ${defaultKvType()})
  --cache-mib N     default 1024
  --threads N       default: all that this process may use
  --models-dir DIR  where downloads are kept (default: pagewise in HF_HOME)`;

const DEMO = ['What is the capital of France?', 'And of Italy?', 'Name one famous building there.'];
/** Greedy decoding sends a small model into loops, so it samples, and min-p cuts off the unlikely tokens. */
const MIN_P = 0.1;

const text = { type: 'string' } as const;
const flag = { type: 'boolean', default: false } as const;

/** Anything that is not a number stays a string, so that the error can quote it. */
function toNumber(value: string): number | string {
  return /^\d*\.?\d+$/.test(value) ? Number(value) : value;
}

export function parseOptions(args: string[]) {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      help: flag,
      demo: flag,
      model: { ...text, default: DEFAULT_MODEL },
      system: text,
      'max-tokens': { ...text, default: '1024' },
      temperature: text,
      'kv-type': { ...text, default: defaultKvType() },
      'cache-mib': { ...text, default: '1024' },
      threads: text,
      'models-dir': text,
    },
  });
  const count = (name: string, value: string) => check.integer(name, toNumber(value), 1);
  const { temperature = values.demo ? '0' : '0.7' } = values;
  const type = check.oneOf('--kv-type', values['kv-type'], KV_TYPES);
  return {
    help: values.help,
    messages: [...(values.demo ? DEMO : []), ...positionals],
    model: values.model,
    modelsDir: values['models-dir'],
    system: values.system,
    load: {
      keyType: type,
      valueType: type,
      maxBytes: count('--cache-mib', values['cache-mib']) * 2 ** 20,
      threads: values.threads === undefined ? undefined : count('--threads', values.threads),
      maxSequences: 1,
    },
    reply: {
      maxTokens: count('--max-tokens', values['max-tokens']),
      temperature: check.finite('--temperature', toNumber(temperature)),
      minP: MIN_P,
    },
  };
}

export type ChatOptions = ReturnType<typeof parseOptions>;
