// Relative links in the pages, and mentions of a page in the code, lead somewhere.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';

function filesIn(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
    if (/^(node_modules|build|fixtures|\..*)$/.test(entry.name)) return [];
    const path = join(folder, entry.name);
    return entry.isDirectory() ? filesIn(path) : path;
  });
}

const FILES = ['bench', 'docs', 'examples', 'lib', 'native', 'scripts', 'test'].flatMap(filesIn);
const PAGES = [...readdirSync('.'), ...FILES].filter((path) => path.endsWith('.md'));

const proseOf = (page: string) => readFileSync(page, 'utf8').replace(/```.*?```/gs, '');

/** As GitHub makes them. */
const anchorsOf = (page: string) =>
  Array.from(proseOf(page).matchAll(/^#+ (.*)/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

function linksOf(page: string): { path: string; anchor?: string }[] {
  const prose = proseOf(page).replace(/`[^`\n]*`/g, '');
  return Array.from(prose.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g), ([, file, anchor]) => ({
    path: file === '' ? page : join(dirname(page), file),
    anchor,
  }));
}

test.each(PAGES)('the links of %s resolve', (page) => {
  const broken = linksOf(page).filter(
    ({ path, anchor }) => !existsSync(path) || (anchor !== undefined && !anchorsOf(path).includes(anchor)),
  );
  expect(broken).toEqual([]);
});

test("the manual's index lists every page", () => {
  const listed = [join('docs', 'README.md'), ...linksOf('docs/README.md').map(({ path }) => path)];
  expect(PAGES.filter((page) => page.startsWith('docs') && !listed.includes(page))).toEqual([]);
});

test('the pages that the code names exist', () => {
  const missing = FILES.flatMap((file) =>
    (readFileSync(file, 'utf8').match(/\bdocs\/[\w/-]+\.(md|svg)/g) ?? [])
      .filter((path) => !existsSync(path))
      .map((path) => `${file}: ${path}`),
  );
  expect(missing).toEqual([]);
});
