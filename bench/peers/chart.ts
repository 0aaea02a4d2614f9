// Turns the JSON of `npm run bench -- --peers --json`, on standard input, into an SVG chart.
import { json } from 'node:stream/consumers';
import { drawBars } from '../bar-chart.js';
import type { Comparison } from './compare.js';
import { geometricMean, score } from './score.js';

const { machine, versions, absent, rows } = (await json(process.stdin)) as Comparison;
const scores = rows.flatMap((row) => score(row) ?? []);
const mean = geometricMean(scores.map(({ speedUp }) => speedUp));
const notes = [
  `${machine.threads} threads of ${machine.cpu} (${machine.isa}); geometric mean ${mean.toFixed(2)}×`,
  `Peers: ${Object.keys(versions).join(', ')}. Not run: ${Object.keys(absent).join(', ') || 'none'}`,
  ...(scores.some(({ lessAccurate }) => lessAccurate) ? ['† The peer is the more accurate'] : []),
];

const bars = scores.map(({ workload, size, entry, rival, speedUp, lessAccurate }) => ({
  name: `${workload}, ${size}`,
  speedUp,
  caption: `${speedUp.toFixed(1)}× ${rival.name}, in ${entry.setting}${lessAccurate ? ' †' : ''}`,
}));

console.log(
  drawBars({ title: 'Speed against the fastest peer on each row', notes, nameWidth: 170, rows: bars }),
);
