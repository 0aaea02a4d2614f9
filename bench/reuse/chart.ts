// Draws hit rate against memory: a column of panels for each traffic, with one for each layout.
import { percent } from '../../lib/bench/table.js';
import type { Curve } from './curves.js';

const [WIDTH, HEIGHT, GAP, LEFT, TOP] = [110, 90, 42, 110, 76];
const COLUMNS = 6;
const STYLES = {
  pagewise: 'stroke="#2874a6" stroke-width="2"',
  LRU: 'stroke="#c0392b" stroke-width="1.5"',
  'no limit': 'stroke="#555" stroke-dasharray="3 3"',
};

function panel({ budgets, pagewise, lru, unlimited }: Curve): string {
  const [least, most] = [Math.min(...budgets), Math.max(...budgets)];
  const ceiling = Math.ceil(10 * unlimited) / 10;
  const xOf = (budget: number): number =>
    Math.round((WIDTH * Math.log(budget / least)) / Math.log(most / least));
  const line = (shares: number[], style: string): string => {
    const points = budgets.map(
      (budget, i) => `${xOf(budget)},${(HEIGHT * (1 - (shares[i] ?? 0) / ceiling)).toFixed(1)}`,
    );
    return `<polyline points="${points.join(' ')}" fill="none" ${style}/>`;
  };
  return [
    `<path d="M0 0V${HEIGHT}H${WIDTH}" fill="none" stroke="#999"/>`,
    `<text x="-3" y="4" text-anchor="end">${percent(ceiling)}</text><text x="-3" y="${HEIGHT}" text-anchor="end">0</text>`,
    ...budgets.map(
      (budget) => `<text x="${xOf(budget)}" y="${HEIGHT + 12}" text-anchor="middle">${budget}</text>`,
    ),
    line(
      budgets.map(() => unlimited),
      STYLES['no limit'],
    ),
    line(lru, STYLES.LRU),
    line(pagewise, STYLES.pagewise),
  ].join('');
}

export function drawCurves(curves: Curve[]): string {
  const traffics = [...new Set(curves.map(({ traffic }) => traffic))];
  const layouts = [...new Set(curves.map(({ layout }) => layout))];
  const bandHeight = (HEIGHT + GAP) * layouts.length + GAP / 2;
  const xOf = (traffic: string): number => LEFT + (WIDTH + GAP) * (traffics.indexOf(traffic) % COLUMNS);
  const topOf = (traffic: string): number =>
    TOP + bandHeight * Math.floor(traffics.indexOf(traffic) / COLUMNS);
  const yOf = ({ traffic, layout }: Curve): number =>
    topOf(traffic) + (HEIGHT + GAP) * layouts.indexOf(layout);
  const title =
    'Prompt tokens reused, against memory: in multiples of what is needed, and for a trace in millions of tokens';
  const parts = [
    `<text x="12" y="20" font-weight="bold">${title}</text>`,
    ...Object.entries(STYLES).map(
      ([name, style], i) =>
        `<path d="M${12 + 100 * i} 36h24" ${style}/><text x="${40 + 100 * i}" y="40">${name}</text>`,
    ),
    ...traffics.map((name) => `<text x="${xOf(name)}" y="${topOf(name) - 12}">${name}</text>`),
    ...curves
      .filter(({ traffic }) => xOf(traffic) === LEFT)
      .map((curve) => `<text x="12" y="${yOf(curve) + HEIGHT / 2}">${curve.layout}</text>`),
    ...curves.map(
      (curve) =>
        `<g transform="translate(${xOf(curve.traffic)} ${yOf(curve)})" font-size="9">${panel(curve)}</g>`,
    ),
  ];
  const [width, height] = [
    LEFT + (WIDTH + GAP) * COLUMNS,
    TOP + bandHeight * Math.ceil(traffics.length / COLUMNS) - GAP,
  ];
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12">
<title>${title}</title>
<rect width="100%" height="100%" fill="white"/>
${parts.join('\n')}
</svg>
`;
}
