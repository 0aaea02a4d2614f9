import { parseArgs } from 'node:util';
import * as check from '../checks.js';
import { KV_TYPES } from '../layer-types.js';
import { capabilities, type Isa } from '../machine.js';
import { VIEWS, type View } from './views.js';
import { shape, type Types, typesOf } from './workloads.js';

export const USAGE = `usage: pagewise bench [options]

Times attention on this machine, beside its FMA peak and memory bandwidth.

  --view NAME       standard (default); types; pairs, of K and V types; shapes,
                    of heads; long, at 8000 and 80,000 keys; bf16, which sets
                    bf16 beside f16 on Gemma 2 2B's shape; or cores, a model of
                    1, 2, 16, 64 and 128 cores
  --workload NAMES  only these workloads of the view, such as prefill-2k,decode-8k
  --shape SHAPE     in place of a view: queryHeads/kvHeads/keyDim[/valueDim]
  --tokens N        with --shape: new tokens (default 1)
  --past N          with --shape: tokens before them (default 4096)
  --types LIST      KV types, or K+V pairs, such as f16,q8_0+q5_1
  --threads N       default: one for each physical performance core
  --cores LIST      model the view or shape on these numbers of cores, such as 8,32
  --isa NAME        default: the best that this CPU can run
  --passes N        default 5
  --json            print JSON in place of a table`;

export interface BenchOptions {
  view: View;
  machine: { threads: number; isa: Isa };
  /** For the model of more cores: their numbers, rising from 1. */
  cores: number[] | undefined;
  passes: number;
  json: boolean;
  help: boolean;
}

const text = { type: 'string' } as const;
const flag = { type: 'boolean', default: false } as const;

function count(name: string, value: string, min: number, max?: number): number {
  return check.integer(name, /^\d+$/.test(value) ? Number(value) : value, min, max);
}

function toTypes(pair: string): Types {
  const [keyType, ...rest] = pair.split('+');
  const typeOf = (name: unknown) => check.oneOf('--types', name, KV_TYPES);
  return typesOf(typeOf(keyType), typeOf(rest.length > 0 ? rest.join('+') : keyType));
}

function customView(sizes: string, tokens = '1', past = '4096'): View {
  if (!/^\d+(\/\d+){2,3}$/.test(sizes))
    throw check.wrongValue('--shape', 'like 32/8/128 or 16/16/192/128', sizes);
  const layer = shape(...(sizes.split('/').map(Number) as Parameters<typeof shape>));
  const workload = {
    name: sizes,
    layer,
    tokens: count('--tokens', tokens, 1, 2 ** 16),
    past: count('--past', past, 0, 2 ** 24),
  };
  return [[[workload], [typesOf('f16')]]];
}

function namedView(name = 'standard', workloads?: string): View {
  const view: View = VIEWS[check.oneOf('--view', name, Object.keys(VIEWS) as (keyof typeof VIEWS)[])];
  const names = [...new Set(view.flatMap(([entry]) => entry.map((workload) => workload.name)))];
  const wanted = workloads?.split(',').map((workload) => check.oneOf('--workload', workload, names)) ?? names;
  return view.map(([entry, types]) => [entry.filter((workload) => wanted.includes(workload.name)), types]);
}

function coreCounts(list: string | undefined): number[] | undefined {
  const counts = list?.split(',').map((cores) => count('--cores', cores, 1, 1024));
  return counts && [...new Set([1, ...counts])].sort((a, b) => a - b);
}

export function parseOptions(args: string[]): BenchOptions {
  const { values } = parseArgs({
    args,
    options: {
      view: text,
      workload: text,
      shape: text,
      tokens: text,
      past: text,
      types: text,
      threads: text,
      cores: text,
      isa: text,
      passes: text,
      json: flag,
      help: flag,
    },
  });
  if (values.shape === undefined ? (values.tokens ?? values.past) : (values.view ?? values.workload)) {
    throw new RangeError('--tokens and --past go with --shape, and --view and --workload without it');
  }
  const view =
    values.shape === undefined
      ? namedView(values.view, values.workload)
      : customView(values.shape, values.tokens, values.past);
  const types = values.types?.split(',').map(toTypes);
  const { threads, cores, isa, isas } = capabilities();
  return {
    view: view.map(([workloads, usual]) => [workloads, types ?? usual]),
    machine: {
      threads: count('--threads', values.threads ?? `${cores}`, 1, threads),
      isa: check.oneOf('--isa', values.isa ?? isa, isas),
    },
    cores: coreCounts(values.cores ?? (values.view === 'cores' ? '2,16,64,128' : undefined)),
    passes: count('--passes', values.passes ?? '5', 1),
    json: values.json,
    help: values.help,
  };
}
