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
/** For models whose dense layers take nearly all the time: at most 5% slower. */
export const PARITY = 1 / 1.05;

function median(samples: number[]): number {
  const sorted = samples.toSorted((a, b) => a - b);
  return ((sorted[sorted.length >> 1] ?? Number.NaN) + (sorted[(sorted.length - 1) >> 1] ?? Number.NaN)) / 2;
}

function cell(samples: number[]): string {
  const show = (value: number) => value.toPrecision(3);
  const range = samples.length > 1 ? ` (${show(Math.min(...samples))}–${show(Math.max(...samples))})` : '';
  return show(median(samples)) + range;
}

/** Prints a table, with each pagewise column against the row's best rival. Returns whether all targets were met. */
export function report(
  engines: { label: string; engine: string; settings: { kv: string } }[],
  figures: Figure[],
  parity: boolean,
): boolean {
  console.log(`| | ${engines.map(({ label }) => label).join(' | ')} | Times as fast (target) |`);
  console.log(`|---|${'--:|'.repeat(engines.length + 1)}`);
  let metAll = true;
  for (const { kind, tokens, title, samples } of figures) {
    const speeds = samples.map((own) => (kind === 'decode' ? median(own) : 1 / median(own)));
    const rival = Math.max(...speeds.filter((_, i) => engines[i]?.engine !== 'pagewise'));
    const verdicts = engines.flatMap(({ engine, settings: { kv } }, i) => {
      if (engine !== 'pagewise') return [];
      const ratio = (speeds[i] ?? 0) / rival;
      const target = parity ? PARITY : tokens === 8000 && kv === 'i8' ? I8_TARGET : TARGETS[kind][tokens];
      const met = target === undefined || ratio >= target;
      metAll &&= met;
      const verdict = target === undefined ? '' : ` (${target.toFixed(2)}, ${met ? 'met' : 'missed'})`;
      return `${kv} ${ratio.toFixed(2)}${verdict}`;
    });
    console.log(`| ${title} | ${samples.map(cell).join(' | ')} | ${verdicts.join('; ')} |`);
  }
  return metAll;
}
