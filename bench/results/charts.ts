// The docs' charts. Each part is drawn from the newest table of its kind.
import { figure } from '../../lib/bench/table.js';
import { type Bar, drawBars } from '../bar-chart.js';
import { geometricMean } from '../peers/score.js';
import { drawCurves } from '../reuse/chart.js';
import { fromTable } from '../reuse/curves.js';
import { describeOrigin, type Recorded } from './files.js';
import { type Reader, readRows } from './table.js';

type Newest = (id: string) => Recorded | undefined;

/** The docs count smaller gaps as ties. */
const TIE = 1.15;

const numberIn = (read: Reader, title: string): number => Number(read(title)[0]);

function peers(newest: Newest): string {
  const table = newest('peers');
  const bars = (table ? readRows(table) : []).map((read) => {
    const [speedUp, mark] = [numberIn(read, 'Speed-up'), read('Speed-up')[1] ? ' †' : ''];
    const caption = `${speedUp.toFixed(2)}× ${read('Fastest peer')}, in ${read('pagewise')}${mark}`;
    return { name: `${read('Workload')}, ${read('Size')}`, speedUp, caption };
  });
  const mean = geometricMean(bars.map(({ speedUp }) => speedUp));
  return drawBars({
    title: 'Speed against the fastest peer on each row',
    notes: [
      ...(table ? [`${describeOrigin(table)}; geometric mean ${mean.toFixed(2)}×`] : []),
      '† The peer is the more accurate',
    ],
    nameWidth: 170,
    rows: bars,
  });
}

function bar(name: string, speedUp: number, details = '', decimals = 2): Bar {
  const isTie = Math.max(speedUp, 1 / speedUp) < TIE;
  return { name, speedUp, caption: `${speedUp.toFixed(decimals)}× ${details}`.trim(), isTie };
}

const against = (read: Reader, ours: string, theirs: string, unit: string): string =>
  `(${figure(numberIn(read, ours))} against ${figure(numberIn(read, theirs))} ${unit})`;

/** A run without peers has no ratios, and so no bars. */
function phases(read: Reader, name: string): Bar[] {
  return ['Prefill', 'Decode']
    .map((phase) => bar(`${name}: ${phase.toLowerCase()}`, numberIn(read, `${phase} ratio`)))
    .filter(({ speedUp }) => speedUp > 0);
}

/** By the table's id: the part's heading, and the bars of a row. */
const END_TO_END: Record<string, [heading: string, bars: (read: Reader) => Bar[]]> = {
  models: [
    'Short contexts, against the faster of llama.cpp and ik_llama.cpp',
    (read) => (read('File')[0] === 'Geometric mean' ? phases(read, 'Geometric mean of the files') : []),
  ],
  'models-deep': ['30,000 tokens, against the same', (read) => phases(read, `${read('File')}`)],
  server: [
    '20 turns over HTTP, against llama-server',
    (read) => {
      const name = `${read('Model')}: ${read('Clients')} ${numberIn(read, 'Clients') > 1 ? 'clients' : 'client'}`;
      return [
        bar(name, numberIn(read, 'Times as fast'), against(read, 'pagewise, s', 'llama-server, s', 's'), 1),
      ];
    },
  ],
  'node-llama-cpp': [
    'Against node-llama-cpp',
    (read) => {
      const [measure = '', unit = 'tokens/s'] = `${read('Measure')}`.toLowerCase().split(', ');
      const details = against(read, 'pagewise', 'node-llama-cpp', unit);
      const isDefault = read('Cache')[0] === 'i16';
      return isDefault ? [bar(`${read('Model')}: ${measure}`, numberIn(read, 'Times as fast'), details)] : [];
    },
  ],
};

function endToEnd(newest: Newest): string {
  return drawBars({
    title: 'How many times as fast pagewise is, end to end',
    notes: ['All models but SmolLM2 have random weights. Grey bars are ties: gaps under 15%.'],
    nameWidth: 320,
    rows: Object.entries(END_TO_END).flatMap(([id, [heading, barsOf]]) => {
      const table = newest(id);
      return table
        ? [`${heading}: ${table.cpu}, at ${table.commit}`, ...readRows(table).flatMap(barsOf)]
        : [];
    }),
  });
}

function reuse(newest: Newest): string {
  const tables = ['reuse-users-curves', 'reuse-trace-curves'].flatMap((id) => newest(id) ?? []);
  return drawCurves(tables.flatMap(fromTable));
}

/** By their files in docs/. */
export const CHARTS = { 'peers.svg': peers, 'end-to-end.svg': endToEnd, 'reuse.svg': reuse };
