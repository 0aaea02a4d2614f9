// Draws the end-to-end tables of docs/performance.md as one chart. It measures nothing.
//
//   npx tsx bench/server/chart.ts > docs/end-to-end.svg
import { readFileSync } from 'node:fs';
import { type Bar, drawBars } from '../bar-chart.js';

/** The page counts smaller gaps as ties. */
const TIE = 1.15;

/** Gives a row's cell in the column whose title starts like this. With '', that is the first column. */
type Row = (column: string) => string;

const page = readFileSync(new URL('../../docs/performance.md', import.meta.url), 'utf8');

function missing(what: string): never {
  throw new Error(`docs/performance.md has no ${what}; mend it, or bench/server/chart.ts`);
}

/** The rows of the first table that has this column. The text that leads up to it must name the CPU. */
function readTable(column: string, cpu: string): Row[] {
  const parts = page.split(/((?:^\|.*\n)+)/m);
  const at = parts.findIndex((part) => part.startsWith('|') && part.split('\n')[0]?.includes(`| ${column}`));
  const table = parts[at] ?? missing(`table with the column "${column}"`);
  if (!parts[at - 1]?.replaceAll('\n', ' ').includes(cpu))
    missing(`"${cpu}" before the table of "${column}"`);

  const lines = table.trim().split('\n');
  const [titles = [], , ...body] = lines.map((line) =>
    line
      .slice(1)
      .split('|')
      .map((cell) => cell.trim()),
  );
  // An empty cell repeats the one above it.
  const cellAt = (row: number, index: number): string =>
    body.findLast((cells, i) => i <= row && cells[index])?.[index] ?? '';
  return body.map((_, row) => (wanted) => {
    const index = titles.findIndex((title) => title.startsWith(wanted));
    return index < 0 ? missing(`column "${wanted}" beside "${column}"`) : cellAt(row, index);
  });
}

/** `measure` ends in ", s" for a time, and is otherwise a rate of tokens. */
function bar(model: string, measure: string, ours: string, theirs: string, stated: string): Bar {
  const speedUp = Number(stated);
  if (!(speedUp > 0)) missing(`speed-up for ${model}, ${measure}`);
  const unit = measure.endsWith(', s') ? 's' : 'tokens/s';
  const what = measure.replace(/, s$/, '').replace(/^./, (first) => first.toLowerCase());
  return {
    name: `${model}: ${what}`,
    speedUp,
    caption: `${stated}× (${ours} against ${theirs} ${unit})`,
    isTie: Math.max(speedUp, 1 / speedUp) < TIE,
  };
}

const served = readTable('llama-server', 'Zen 3').map((cell) => {
  const clients = cell('Clients') === '1' ? '1 client' : `${cell('Clients')} clients`;
  return bar(cell('Model'), `${clients}, s`, cell('pagewise'), cell('llama-server'), cell('Times as fast'));
});

const long = readTable('`i16`, the default', 'Zen 3').map((cell) => {
  const [, ours = '', stated = ''] = /(\S+) \((\S+)×\)/.exec(cell('`i16`')) ?? [];
  return bar('SmolLM2-135M', cell(''), ours, cell('node-llama-cpp'), stated);
});

const short = readTable('Measure', 'Zen 3').map((cell) =>
  bar(cell('Model'), cell('Measure'), cell('pagewise'), cell('node-llama-cpp'), cell('Times as fast')),
);

console.log(
  drawBars({
    title: 'How many times as fast pagewise is, end to end',
    notes: [
      '2 cores, Q4_0 weights, and the same llama.cpp on both sides. Grey bars are ties: gaps under 15%.',
      "Qwen and Gemma have those models' shapes and random weights. Hybrid is Qwen's first four layers.",
    ],
    nameWidth: 320,
    rows: [
      'pagewise serve against llama-server: 20 turns that grow to 8000 tokens, on an AMD Zen 3',
      ...served,
      'pagewise/gguf against node-llama-cpp: 8000 tokens of context, on an AMD Zen 3',
      ...long,
      'pagewise/gguf against node-llama-cpp: shorter contexts, on an AMD Zen 3',
      ...short,
    ],
  }),
);
