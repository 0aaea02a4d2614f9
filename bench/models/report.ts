// The tables of speed, and of memory and loading, with their targets.
import { geometricMean } from '../peers/score.js';
import { startRecording } from '../results/recorder.js';
import type { Cell, Column } from '../results/table.js';
import { verdict } from '../verdict.js';
import type { EngineName, Run } from './engine.js';

export interface Row {
  title: string;
  runs: Partial<Record<EngineName, Run>>;
}

type Phase = 'prefill' | 'decode';

/** How many times as fast as the fastest peer pagewise should be. */
export const TARGETS = {
  row: { prefill: 1.15, decode: 1 },
  mean: { prefill: 1.4, decode: 1.1 },
  deep: { prefill: 2.2, decode: 2 },
};
/** The most that pagewise may take, as a multiple of what llama.cpp takes. */
const LIMITS = { peakBytes: 1.1, loadSeconds: 1.5 };

const ratioColumn = (title: string): Column => [title.padEnd(20), '{2}× ({2} {})'];

/** NaN unless both pagewise and a peer have run. */
export function speedUp({ runs: { pagewise, ...peers } }: Row, phase: Phase): number {
  const rates = Object.values(peers).map((run) => run[phase]);
  return pagewise && rates.length > 0 ? pagewise[phase] / Math.max(...rates) : Number.NaN;
}

function judged(ratio: number, target: number | undefined, isMet = ratio >= (target ?? 0)): Cell {
  if (Number.isNaN(ratio)) return null;
  return target === undefined ? ratio : [ratio, target, verdict(isMet)];
}

type Targets = Record<Phase, number> | undefined;

export function startSpeeds(id: string) {
  const print = startRecording(id, [
    'File'.padEnd(26),
    ...['Prefill: llama.cpp', 'ik   ', 'pagewise'],
    ratioColumn('Prefill ratio'),
    ...['Decode: llama.cpp', 'ik   ', 'pagewise, greedy', 'Sampling'],
    ratioColumn('Decode ratio'),
  ]);
  return {
    row(row: Row, targets: Targets): void {
      const { 'llama.cpp': llama, ik, pagewise } = row.runs;
      const ratio = (phase: Phase) => judged(speedUp(row, phase), targets?.[phase]);
      const prefills = [llama?.prefill, ik?.prefill, pagewise?.prefill, ratio('prefill')];
      const decodes = [llama?.decode, ik?.decode, pagewise?.greedy, pagewise?.decode, ratio('decode')];
      print([row.title, ...[...prefills, ...decodes].map((cell) => cell ?? null)]);
    },
    means(rows: Row[], targets: Targets): void {
      const mean = (phase: Phase) =>
        judged(geometricMean(rows.map((row) => speedUp(row, phase))), targets?.[phase]);
      if (rows.length > 1 && mean('prefill'))
        print(['Geometric mean', null, null, null, mean('prefill'), null, null, null, null, mean('decode')]);
    },
  };
}

export function printFootprints(rows: Row[]): void {
  const print = startRecording('models-footprint', [
    'File'.padEnd(26),
    ['Peak MiB: llama.cpp', '{0}'],
    ['pagewise', '{0}'],
    ["Its model's process", '{0}'],
    ratioColumn('Memory ratio'),
    ['Load s: llama.cpp', '{2}'],
    ['pagewise', '{2}'],
    ratioColumn('Load ratio'),
  ]);
  const mebibytes = (bytes: number | undefined) => (bytes === undefined ? null : bytes / 2 ** 20);
  for (const { title, runs } of rows) {
    const { 'llama.cpp': llama, pagewise } = runs;
    const ratio = (name: keyof typeof LIMITS) => {
      const times = (pagewise?.[name] ?? Number.NaN) / (llama?.[name] ?? Number.NaN);
      return judged(times, LIMITS[name], times <= LIMITS[name]);
    };
    print([
      title,
      ...[llama?.peakBytes, pagewise?.peakBytes, pagewise?.modelBytes].map(mebibytes),
      ratio('peakBytes'),
      ...[llama?.loadSeconds ?? null, pagewise?.loadSeconds ?? null],
      ratio('loadSeconds'),
    ]);
  }
}
