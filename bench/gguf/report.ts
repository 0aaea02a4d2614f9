export interface Figure {
  kind: 'first' | 'decode' | 'clients';
  tokens: number;
  title: string;
  /** For each engine. Decode is in tokens a second, and the others in seconds. */
  samples: number[][];
}

/** How many times as fast pagewise should be on SmolLM2. */
const TARGETS: Record<Figure['kind'], Record<number, number>> = {
  first: { 8000: 2 },
  decode: { 128: 1, 2048: 1.6, 8000: 2 },
  clients: { 4000: 2 },
};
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

/** Prints a table, with the first engine against each row's best rival. Returns whether it met every target. */
export function report(
  engines: { label: string; engine: string }[],
  figures: Figure[],
  parity: boolean,
): boolean {
  console.log(`| | ${engines.map(({ label }) => label).join(' | ')} | Times as fast | Target |`);
  console.log(`|---|${'--:|'.repeat(engines.length + 2)}`);
  let metAll = true;
  for (const { kind, tokens, title, samples } of figures) {
    const speeds = samples.map((own) => (kind === 'decode' ? median(own) : 1 / median(own)));
    const ratio = (speeds[0] ?? 0) / Math.max(...speeds.filter((_, i) => engines[i]?.engine !== 'pagewise'));
    const target = parity ? PARITY : TARGETS[kind][tokens];
    const met = target === undefined || ratio >= target;
    const verdict = target === undefined ? '' : `${target.toFixed(2)}, ${met ? 'met' : 'missed'}`;
    console.log(`| ${title} | ${samples.map(cell).join(' | ')} | ${ratio.toFixed(2)} | ${verdict} |`);
    metAll &&= met;
  }
  return metAll;
}
