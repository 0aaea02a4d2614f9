// The README's chart: one model at a short and a long context, from the newest tables of `npm run bench:models`.
import { figure } from '../../lib/bench/table.js';
import { type Bar, drawBars } from '../bar-chart.js';
import type { Recorded } from './files.js';
import { titleOf } from './table.js';

const MODEL = 'Qwen 3.5 0.8B, Q4_K_M';
/** The docs count smaller gaps as ties. */
const TIE = 1.15;
/** By the table's id. */
const CONTEXTS = { models: 'short context', 'models-deep': '30,000 tokens' };

/** A phase's columns start with llama.cpp's rate and ik_llama.cpp's, and end with pagewise's and the ratio. */
function barOf({ columns, rows }: Recorded, phase: string, context: string): Bar[] {
  const row = rows.find(([file]) => file === MODEL) ?? [];
  const at = (title: string, offset = 0): number =>
    Number([row[columns.map(titleOf).indexOf(title) + offset]].flat()[0]) || 0;
  const [llama, ik] = [at(`${phase}: llama.cpp`), at(`${phase}: llama.cpp`, 1)];
  const [ours, speedUp] = [at(`${phase} ratio`, -1), at(`${phase} ratio`)];
  // A run without peers has no ratio.
  if (speedUp === 0) return [];
  const peer = `${ik > llama ? 'ik_llama.cpp' : 'llama.cpp'}'s ${figure(Math.max(llama, ik))}`;
  return [
    {
      name: `${phase}, ${context}`,
      speedUp,
      caption: `${speedUp.toFixed(2)}× (${figure(ours)} tokens/s against ${peer})`,
      isTie: Math.max(speedUp, 1 / speedUp) < TIE,
    },
  ];
}

export function drawHeadline(newest: (id: string) => Recorded | undefined): string {
  const parts = Object.entries(CONTEXTS).flatMap(([id, context]) => {
    const table = newest(id);
    return table ? { table, context } : [];
  });
  const machines = new Set(parts.map(({ table }) => `${table.cores} cores of an ${table.cpu}`));
  return drawBars({
    title: 'Speed against the faster of llama.cpp and ik_llama.cpp',
    note: `${MODEL}, with random weights, on ${[...machines].join(' and ')}. Logarithmic scale.`,
    bars: parts.flatMap(({ table, context }) =>
      ['Prefill', 'Decode'].flatMap((phase) => barOf(table, phase, context)),
    ),
  });
}
