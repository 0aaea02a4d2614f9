import { startTable } from '../../lib/bench/table.js';
import { startRecording } from '../results/recorder.js';
import { verdict } from '../verdict.js';

export interface Figure {
  kind: 'first' | 'decode' | 'clients';
  tokens: number;
  title: string;
  /** For each engine. Decode is in tokens a second, and the others in seconds. */
  samples: number[][];
}

/** How many times as fast pagewise should be on SmolLM2. */
const TARGETS: Record<Figure['kind'], Record<number, number>> = {
  first: { 8000: 2.5 },
  decode: { 128: 1, 2048: 1.6, 8000: 2 },
  clients: { 4000: 2 },
};
/** With an i8 cache, at 8000 tokens. */
const I8_TARGET = 3;

function median(samples: number[]): number {
  const sorted = samples.toSorted((a, b) => a - b);
  return ((sorted[sorted.length >> 1] ?? Number.NaN) + (sorted[(sorted.length - 1) >> 1] ?? Number.NaN)) / 2;
}

function cell(samples: number[]): string {
  const show = (value: number) => value.toPrecision(3);
  const range = samples.length > 1 ? ` (${show(Math.min(...samples))}–${show(Math.max(...samples))})` : '';
  return show(median(samples)) + range;
}

/** Prints every engine's figures, and then each of pagewise's against the row's best rival. */
export function report(
  model: string,
  engines: { label: string; engine: string; settings: { kv: string } }[],
  figures: Figure[],
): void {
  const printAll = startTable(['Measure'.padEnd(36), ...engines.map(({ label }) => label)]);
  for (const { title, samples } of figures) printAll([title, ...samples.map(cell)]);
  console.log();
  const print = startRecording('node-llama-cpp', [
    'Model'.padEnd(model.length),
    'Measure'.padEnd(36),
    'Cache',
    'pagewise',
    'node-llama-cpp',
    ['Times as fast', '{2}'],
    ['Target     ', '{2} {}'],
  ]);
  for (const { kind, tokens, title, samples } of figures) {
    const medians = samples.map(median);
    const rivals = medians.filter((_, i) => engines[i]?.engine !== 'pagewise');
    const rival = kind === 'decode' ? Math.max(...rivals) : Math.min(...rivals);
    for (const [i, { engine, settings }] of engines.entries()) {
      if (engine !== 'pagewise') continue;
      const ours = medians[i] ?? Number.NaN;
      const ratio = kind === 'decode' ? ours / rival : rival / ours;
      const target = tokens === 8000 && settings.kv === 'i8' ? I8_TARGET : TARGETS[kind][tokens];
      print([
        model,
        title,
        settings.kv,
        ours,
        rival,
        ratio,
        target ? [target, verdict(ratio >= target)] : null,
      ]);
    }
  }
}
