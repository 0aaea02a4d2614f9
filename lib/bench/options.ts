// What the flags of `pagewise bench` ask for, on this machine.
import * as check from '../checks.js';
import { capabilities, type Isa } from '../machine.js';
import { VIEWS, type View } from './views.js';
import { shape, type Types, typesOf } from './workloads.js';

export interface BenchFlags {
  view?: string;
  workload?: string;
  shape?: string;
  tokens?: number;
  past?: number;
  types?: Types[];
  threads?: number;
  cores?: number[];
  isa?: string;
  passes: number;
  json?: true;
}

export interface BenchOptions {
  view: View;
  machine: { threads: number; isa: Isa };
  /** For the model of more cores: their numbers, rising from 1. */
  cores: number[] | undefined;
  passes: number;
  json: boolean;
}

function customView(sizes: string, tokens = 1, past = 4096): View {
  if (!/^\d+(\/\d+){2,3}$/.test(sizes))
    throw check.wrongValue('--shape', 'like 32/8/128 or 16/16/192/128', sizes);
  const layer = shape(...(sizes.split('/').map(Number) as Parameters<typeof shape>));
  return [[[{ name: sizes, layer, tokens, past }], [typesOf('f16')]]];
}

function namedView(name = 'standard', workloads?: string): View {
  const view: View = VIEWS[check.oneOf('--view', name, Object.keys(VIEWS) as (keyof typeof VIEWS)[])];
  const names = [...new Set(view.flatMap(([entry]) => entry.map((workload) => workload.name)))];
  const wanted = workloads?.split(',').map((workload) => check.oneOf('--workload', workload, names)) ?? names;
  return view.map(([entry, types]) => [entry.filter((workload) => wanted.includes(workload.name)), types]);
}

export function toOptions(flags: BenchFlags): BenchOptions {
  if (
    (flags.shape === undefined ? (flags.tokens ?? flags.past) : (flags.view ?? flags.workload)) !== undefined
  )
    throw new RangeError('--tokens and --past go with --shape, and --view and --workload without it');
  const view =
    flags.shape === undefined
      ? namedView(flags.view, flags.workload)
      : customView(flags.shape, flags.tokens, flags.past);
  const { threads, cores, isa, isas } = capabilities();
  const modelled = flags.cores ?? (flags.view === 'cores' ? [2, 16, 64, 128] : undefined);
  return {
    view: view.map(([workloads, usual]) => [workloads, flags.types ?? usual]),
    machine: {
      threads: check.integer('--threads', flags.threads ?? cores, 1, threads),
      isa: check.oneOf('--isa', flags.isa ?? isa, isas),
    },
    cores: modelled && [...new Set([1, ...modelled])].sort((a, b) => a - b),
    passes: flags.passes,
    json: flags.json ?? false,
  };
}
