/** Three significant digits, and never an exponent. */
export function figure(value: number): string {
  return value >= 1000 ? value.toFixed(0) : value.toPrecision(3);
}

export function percent(share: number): string {
  return `${Math.round(100 * share)}%`;
}

/** Prints a Markdown table's head, and returns what prints a row. Pad a title to widen its column. */
export function startTable(titles: string[], log = console.log): (cells: (string | number)[]) => void {
  const print = (cells: (string | number)[]): void => {
    log(`| ${titles.map((title, i) => `${cells[i] ?? ''}`.padEnd(title.length)).join(' | ')} |`);
  };
  print(titles);
  print(titles.map((title) => '-'.repeat(title.length)));
  return print;
}
