// Draws speed-ups as horizontal bars on a logarithmic scale, from a line at 1×.

const [ROW, LINE, PER_DOUBLING, LEAST_WIDTH, CAPTION_WIDTH] = [20, 16, 70, 640, 220];
const COLOURS = { win: '#2874a6', tie: '#999', loss: '#c0392b' };

export interface Bar {
  name: string;
  speedUp: number;
  /** Follows the bar. */
  caption: string;
  isTie?: boolean;
}

export interface BarChart {
  title: string;
  notes: string[];
  /** The room for the bars' names, in pixels. */
  nameWidth: number;
  /** A string is a heading for the bars below it. */
  rows: (Bar | string)[];
}

export function drawBars({ title, notes, nameWidth, rows }: BarChart): string {
  const speedUps = rows.flatMap((row) => (typeof row === 'string' ? [] : row.speedUp));
  const origin = nameWidth - PER_DOUBLING * Math.log2(Math.min(1, ...speedUps));
  const xOf = (speedUp: number): number => Math.round(origin + PER_DOUBLING * Math.log2(speedUp));
  const top = 34 + LINE * notes.length;
  const width = Math.max(LEAST_WIDTH, xOf(Math.max(1, ...speedUps)) + CAPTION_WIDTH);
  const height = top + ROW * rows.length + 8;

  const drawn = rows.map((row, index) => {
    const y = top + ROW * index;
    if (typeof row === 'string') return `<text x="12" y="${y + 13}" font-weight="bold">${row}</text>`;
    const [from, to] = [xOf(Math.min(1, row.speedUp)), xOf(Math.max(1, row.speedUp))];
    const colour = COLOURS[row.isTie ? 'tie' : row.speedUp < 1 ? 'loss' : 'win'];
    return `<text x="${nameWidth - 8}" y="${y + 12}" text-anchor="end">${row.name}</text>
<rect x="${from}" y="${y}" width="${to - from}" height="15" fill="${colour}"/><path d="M${xOf(1)} ${y - 3}v${ROW}" stroke="black"/>
<text x="${to + 6}" y="${y + 12}">${row.caption}</text>`;
  });

  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12">
<title>${title}</title>
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="20" font-weight="bold">${title} (logarithmic)</text>
${notes.map((note, index) => `<text x="12" y="${36 + LINE * index}" fill="#555">${note}</text>`).join('\n')}
${drawn.join('\n')}
</svg>`;
}
