// Fills a page's marked places, each with the newest table of its id:
//
//   <!-- results: ID -->
//   <!-- results: ID, without "A title", "Another" -->   leaves those columns out
//   <!-- end -->
//
// Targets are for those who work on a benchmark, so a page shows neither them nor their verdicts.
import { describeOrigin, type Recorded } from './files.js';
import { type Cell, formatRow, type Table, titleOf } from './table.js';

const PLACE = /^(<!-- results: ([\w-]+)(?:, without ([^\n]+))? -->\n).*?^(?=<!-- end -->$)/gms;
/** A line of a caption, which is wrapped at a space. */
const LINE = /\S.{0,129}(?= |$)|\S+/g;

/** A figure comes before its target and its verdict. */
function withoutTarget(cell: Cell): Cell {
  const isJudged = Array.isArray(cell) && cell.some((value) => value === 'met' || value === 'MISSED');
  return isJudged ? cell.slice(0, 1) : cell;
}

function excerpt({ columns, rows }: Table, leftOut: string[]): Table {
  const titles = columns.map(titleOf);
  const unknown = leftOut.find((title) => !titles.includes(title));
  if (unknown !== undefined) throw new RangeError(`no column is "${unknown}" among ${titles.join(', ')}`);
  const isShown = titles.map((title) => title !== 'Target' && !leftOut.includes(title));
  return {
    columns: columns.filter((_, i) => isShown[i]),
    rows: rows.map((row) => row.filter((_, i) => isShown[i]).map(withoutTarget)),
  };
}

function toMarkdown(recorded: Recorded, leftOut: string[]): string {
  const { note, flags } = recorded;
  const { columns, rows } = excerpt(recorded, leftOut);
  const caption = [`**${describeOrigin(recorded)}.**`, flags && `Run with \`${flags}\`.`, note].filter(
    Boolean,
  );
  const line = (cells: string[]) => `| ${cells.join(' | ')} |`;
  const isNumeric = (i: number) => rows.some((row) => typeof [row[i]].flat()[0] === 'number');
  return [
    ...(caption.join(' ').match(LINE) ?? []),
    '',
    line(columns.map(titleOf)),
    `|${columns.map((_, i) => (isNumeric(i) ? '--:' : '---')).join('|')}|`,
    ...rows.map((row) => line(formatRow(columns, row))),
  ].join('\n');
}

export function fillPage(page: string, find: (id: string) => Recorded[]): string {
  return page.replace(PLACE, (_, marker: string, id: string, without = '') => {
    const [newest] = find(id);
    const leftOut: string[] = JSON.parse(`[${without}]`);
    return `${marker}\n${newest ? toMarkdown(newest, leftOut) : 'No CPU has been recorded.'}\n\n`;
  });
}
