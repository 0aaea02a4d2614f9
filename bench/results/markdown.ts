// Fills a page's marked places with tables:
//
//   <!-- results: ID -->           the table of every CPU that has it
//   <!-- results: ID, newest -->   only the newest, for figures that do not depend on the CPU
//   <!-- end -->
import { describeOrigin, type Recorded } from './files.js';
import { formatRow, titleOf } from './table.js';

const PLACE = /^(<!-- results: ([\w-]+)(, newest)? -->\n).*?^(?=<!-- end -->$)/gms;
/** A line of a caption, which is wrapped at a space. */
const LINE = /\S.{0,129}(?= |$)|\S+/g;

function toMarkdown(recorded: Recorded): string {
  const { columns, rows, note, flags } = recorded;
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
  return page.replace(PLACE, (_, marker: string, id: string, newest?: string) => {
    const tables = find(id).slice(0, newest ? 1 : undefined);
    return `${marker}\n${tables.map(toMarkdown).join('\n\n') || 'No CPU has been recorded.'}\n\n`;
  });
}
