// A benchmark's results as plain data, and how they are written as text.
import { figure } from '../../lib/bench/table.js';

type Value = string | number | null;
/** A list fills a format that has several places. */
export type Cell = Value | Value[];

/**
 * A title, or a title and the format of its cells. A format's `{}` is a text or a number with three significant
 * digits, `{2}` has two decimals, `{,}` is a whole number with commas, and `{e}` has an exponent. A word has
 * at most one place. If a list is too short, the text ends with the last word that is filled.
 */
export type Column = string | [title: string, format: string];

export interface Table {
  /** What a reader needs beside the CPU, such as the peers' versions. */
  note?: string;
  columns: Column[];
  rows: Cell[][];
}

export const titleOf = (column: Column): string => (typeof column === 'string' ? column : column[0]);

function show(value: string | number, style: string): string {
  if (typeof value === 'string') return value;
  if (style === ',') return value < 10_000 ? value.toFixed(0) : Math.round(value).toLocaleString('en-US');
  if (style === 'e') return value.toExponential(1);
  // Rounded twice, since toFixed alone shows -0.1 as -0.
  return style === '' ? figure(value) : Number(value.toFixed(Number(style))).toFixed(Number(style));
}

export function formatCell(column: Column, cell: Cell = null): string {
  const values = [cell].flat().filter((value) => value !== null);
  const words = (typeof column === 'string' ? '{}' : column[1]).split(' ');
  const places = words.flatMap((word, i) => (word.includes('{') ? i : []));
  const end = values.length < places.length ? (places[values.length - 1] ?? -1) + 1 : words.length;
  const format = words.slice(0, end).join(' ');
  return format.replace(/\{(.?)\}/g, (_, style: string) => show(values.shift() ?? '', style));
}

export const formatRow = (columns: Column[], row: Cell[]): string[] =>
  columns.map((column, i) => formatCell(column, row[i]));
