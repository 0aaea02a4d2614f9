// Draws speed-ups as horizontal bars on a logarithmic scale, from a line at 1×.

const [TOP, ROW, PER_DOUBLING, NAME_WIDTH, CAPTION_WIDTH] = [52, 22, 120, 165, 335];
const COLOURS = { win: '#2874a6', tie: '#999', loss: '#c0392b' };

export interface Bar {
  name: string;
  speedUp: number;
  /** Follows the bar. */
  caption: string;
  isTie: boolean;
}

export interface BarChart {
  title: string;
  note: string;
  bars: Bar[];
}

export function drawBars({ title, note, bars }: BarChart): string {
  const speedUps = bars.map(({ speedUp }) => speedUp);
  const origin = NAME_WIDTH - PER_DOUBLING * Math.log2(Math.min(1, ...speedUps));
  const xOf = (speedUp: number): number => Math.round(origin + PER_DOUBLING * Math.log2(speedUp));
  const [width, height] = [xOf(Math.max(2, ...speedUps)) + CAPTION_WIDTH, TOP + ROW * bars.length + 8];

  const drawn = bars.map(({ name, speedUp, caption, isTie }, index) => {
    const y = TOP + ROW * index;
    const [from, to] = [xOf(Math.min(1, speedUp)), xOf(Math.max(1, speedUp))];
    const colour = COLOURS[isTie ? 'tie' : speedUp < 1 ? 'loss' : 'win'];
    return `<text x="12" y="${y + 12}">${name}</text>
<rect x="${from}" y="${y}" width="${to - from}" height="16" fill="${colour}"/><path d="M${xOf(1)} ${y - 3}v${ROW}" stroke="black"/>
<text x="${to + 6}" y="${y + 12}">${caption}</text>`;
  });

  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12">
<title>${title}</title>
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="20" font-weight="bold">${title}</text>
<text x="12" y="37" fill="#555">${note}</text>
${drawn.join('\n')}
</svg>`;
}
