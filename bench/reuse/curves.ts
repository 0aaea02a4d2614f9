// Reuse against memory, and the tables that hold it.
import { type Column, readRows, type Table } from '../results/table.js';

export interface Curve {
  traffic: string;
  layout: string;
  budgets: number[];
  /** Shares of the prompts' tokens that were reused. */
  pagewise: number[];
  lru: number[];
  unlimited: number;
}

/** The format of pagewise's figure with LRU's in brackets. */
export const WITH_LRU = '{2} ({2})';

const FIELDS = ['traffic', 'layout', 'budgets', 'pagewise', 'lru', 'unlimited'] as const;

export function toTable(curves: Curve[]): Table {
  return { columns: [...FIELDS], rows: curves.map((curve) => FIELDS.map((field) => curve[field])) };
}

export function fromTable(table: Table): Curve[] {
  return readRows(table).map((read) => ({
    traffic: String(read('traffic')),
    layout: String(read('layout')),
    budgets: read('budgets').map(Number),
    pagewise: read('pagewise').map(Number),
    lru: read('lru').map(Number),
    unlimited: Number(read('unlimited')),
  }));
}

/** A row for each traffic, with the tokens computed at some budgets, as multiples of the fewest. */
export function summaryOf(curves: Curve[], shown: number[]): Table {
  const layouts = [...new Set(curves.map(({ layout }) => layout))];
  const cellsOf = ({ budgets, pagewise, lru, unlimited }: Curve) =>
    shown.map((budget) =>
      [pagewise, lru].map(
        (shares) => (1 - (shares[budgets.indexOf(budget)] ?? Number.NaN)) / (1 - unlimited),
      ),
    );
  return {
    columns: [
      'Traffic',
      ...layouts.flatMap((layout) => shown.map((budget): Column => [`${layout}, ${budget}×`, WITH_LRU])),
    ],
    rows: [...new Set(curves.map(({ traffic }) => traffic))].map((name) => [
      name,
      ...curves.filter(({ traffic }) => traffic === name).flatMap(cellsOf),
    ]),
  };
}
