// Turns the JSON of `npm run bench -- --peers --json`, on standard input, into an SVG chart.
import { json } from 'node:stream/consumers';
import type { Comparison } from './compare.js';

const [LEFT, TOP, ROW, PER_DOUBLING] = [200, 34, 20, 70];

const { rows } = (await json(process.stdin)) as Comparison;
const origin = LEFT + PER_DOUBLING * Math.max(0, ...rows.map(({ speedUp }) => -Math.log2(speedUp)));
const xOf = (speedUp: number): number => Math.round(origin + PER_DOUBLING * Math.log2(speedUp));
const width = Math.max(...rows.map(({ speedUp }) => xOf(speedUp))) + 180;
const height = TOP + ROW * rows.length + 8;

const bars = rows.map(({ workload, kv, speedUp, peers }, index) => {
  const [fastest] = Object.entries(peers)
    .sort(([, a], [, b]) => a.minimum - b.minimum)
    .map(([name]) => name);
  const [y, from, to] = [TOP + ROW * index, Math.min(xOf(1), xOf(speedUp)), Math.max(xOf(1), xOf(speedUp))];
  return `<text x="${LEFT - 8}" y="${y + 12}" text-anchor="end">${workload}, ${kv}</text>
<rect x="${from}" y="${y}" width="${to - from}" height="15" fill="${speedUp < 1 ? '#c0392b' : '#2874a6'}"/>
<text x="${to + 6}" y="${y + 12}">${speedUp.toFixed(1)}× ${fastest}</text>`;
});

console.log(`<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12">
<title>Speed against the fastest peer</title>
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="20" font-weight="bold">Speed against the fastest peer on each row (logarithmic)</text>
${bars.join('\n')}
<path d="M${xOf(1)} ${TOP - 3}V${height - 6}" stroke="black"/>
</svg>`);
