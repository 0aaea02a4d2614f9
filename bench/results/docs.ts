import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { CHARTS } from './charts.js';
import { ROOT, readResults } from './files.js';
import { fillPage } from './markdown.js';

const DOCS = join(ROOT, 'docs');

/** The pages and charts that differ from what the results files make, by path, with the text that they should have. */
export function staleDocs(find = readResults()): Map<string, string> {
  const read = (name: string) => readFileSync(join(DOCS, name), 'utf8');
  const pages = readdirSync(DOCS).filter((name) => name.endsWith('.md'));
  const made = [
    ...pages.map((name) => [name, fillPage(read(name), find)] as const),
    ...Object.entries(CHARTS).map(([name, draw]) => [name, `${draw((id) => find(id)[0]).trim()}\n`] as const),
  ];
  return new Map(
    made.filter(([name, text]) => text !== read(name)).map(([name, text]) => [join(DOCS, name), text]),
  );
}
