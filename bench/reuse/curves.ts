// Reuse against memory, and the table that sums it up.
import type { Column, Table } from '../results/table.js';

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
