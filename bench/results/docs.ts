import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { drawHeadline } from './charts.js';
import { ROOT, readResults } from './files.js';
import { fillPage } from './markdown.js';

const BENCH = join(ROOT, 'bench');

/** The pages that may have tables: the manual's one, and the READMEs of bench/. */
const pages = (): string[] => [
  join(ROOT, 'docs/benchmarks.md'),
  ...['', ...readdirSync(BENCH)].map((folder) => join(BENCH, folder, 'README.md')).filter(existsSync),
];

/** The pages and charts that differ from what the results files make, by path, with the text that they should have. */
export function staleDocs(find = readResults()): Map<string, string> {
  const read = (path: string) => readFileSync(path, 'utf8');
  const made = [
    ...pages().map((path) => [path, fillPage(read(path), find)] as const),
    [join(ROOT, 'docs/speed.svg'), `${drawHeadline((id) => find(id)[0])}\n`] as const,
  ];
  return new Map(made.filter(([path, text]) => text !== read(path)));
}
