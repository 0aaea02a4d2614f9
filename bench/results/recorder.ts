// Prints a benchmark's tables. Under `npm run bench:record`, it also hands them over in a file.
import { writeFileSync } from 'node:fs';
import { startTable } from '../../lib/bench/table.js';
import { type Cell, type Column, formatRow, type Table, titleOf } from './table.js';

/** The environment variable that names the file. */
export const TABLES_FILE = 'PAGEWISE_BENCH_TABLES';

const tables: Record<string, Table> = {};

// A benchmark that throws hands over nothing. One that only misses a target does.
process.once('beforeExit', () => {
  const file = process.env[TABLES_FILE];
  if (file && Object.keys(tables).length > 0) writeFileSync(file, JSON.stringify(tables));
});

/** Records a table without printing it. `id` is what a page's marker calls it. */
export function record(id: string, table: Table): void {
  tables[id] = table;
}

/** Prints a table's head, and returns what prints and records a row. Pad a title to widen its column. */
export function startRecording(id: string, columns: Column[], note?: string, log = console.log) {
  const rows: Cell[][] = [];
  const trimmed = columns.map((c): Column => (typeof c === 'string' ? c.trim() : [c[0].trim(), c[1]]));
  record(id, { note, columns: trimmed, rows });
  const print = startTable(columns.map(titleOf), log);
  return (row: Cell[]): void => {
    rows.push(row);
    print(formatRow(columns, row));
  };
}

/** Gives a table a note that was not known at its start. */
export function annotate(id: string, note: string): void {
  Object.assign(tables[id] ?? {}, { note: note.trim() });
}
