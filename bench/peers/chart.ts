// Turns the JSON of `npm run bench -- --peers --json`, on standard input, into an SVG chart.
import { json } from 'node:stream/consumers';
import type { Comparison } from './compare.js';
import { geometricMean, score } from './score.js';

const [LEFT, ROW, PER_DOUBLING, LEAST_WIDTH] = [170, 20, 70, 640];

const { machine, versions, absent, rows } = (await json(process.stdin)) as Comparison;
const scores = rows.flatMap((row) => score(row) ?? []);
const mean = geometricMean(scores.map(({ speedUp }) => speedUp));
const notes = [
  `${machine.threads} threads of ${machine.cpu} (${machine.isa}); geometric mean ${mean.toFixed(2)}×`,
  `Peers: ${Object.keys(versions).join(', ')}. Not run: ${Object.keys(absent).join(', ') || 'none'}`,
  ...(scores.some(({ lessAccurate }) => lessAccurate) ? ['† The peer is the more accurate'] : []),
];

const top = 34 + 16 * notes.length;
const origin = LEFT + PER_DOUBLING * Math.max(0, ...scores.map(({ speedUp }) => -Math.log2(speedUp)));
const xOf = (speedUp: number): number => Math.round(origin + PER_DOUBLING * Math.log2(speedUp));
const width = Math.max(LEAST_WIDTH, ...scores.map(({ speedUp }) => xOf(speedUp) + 220));
const height = top + ROW * scores.length + 8;

const bars = scores.map(({ workload, size, entry, rival, speedUp, lessAccurate }, index) => {
  const [y, from, to] = [top + ROW * index, Math.min(xOf(1), xOf(speedUp)), Math.max(xOf(1), xOf(speedUp))];
  return `<text x="${LEFT - 8}" y="${y + 12}" text-anchor="end">${workload}, ${size}</text>
<rect x="${from}" y="${y}" width="${to - from}" height="15" fill="${speedUp < 1 ? '#c0392b' : '#2874a6'}"/>
<text x="${to + 6}" y="${y + 12}">${speedUp.toFixed(1)}× ${rival.name}, in ${entry.setting}${lessAccurate ? ' †' : ''}</text>`;
});

console.log(`<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12">
<title>Speed against the fastest peer</title>
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="20" font-weight="bold">Speed against the fastest peer on each row (logarithmic)</text>
${notes.map((note, index) => `<text x="12" y="${36 + 16 * index}" fill="#555">${note}</text>`).join('\n')}
${bars.join('\n')}
<path d="M${xOf(1)} ${top - 3}V${height - 6}" stroke="black"/>
</svg>`);
