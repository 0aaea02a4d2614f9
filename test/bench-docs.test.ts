// The way from a benchmark's tables, through the results files, to the docs.
import { expect, test } from 'vitest';
import { fillIn } from '../bench/results/benchmarks.js';
import { staleDocs } from '../bench/results/docs.js';
import { mergeResults, type Recorded, readResults } from '../bench/results/files.js';
import { fillPage } from '../bench/results/markdown.js';
import { type Cell, formatCell } from '../bench/results/table.js';
import { temporaryFolder } from './support/folders.js';

test('the docs have the tables and charts of the results files; if not, run npm run bench:docs', () => {
  expect([...staleDocs().keys()]).toEqual([]);
});

test.each<[string, Cell, string]>([
  ['{}', 0.01, '0.0100'],
  ['{,}', 18_212, '18,212'],
  ['{e}', 0.00123, '1.2e-3'],
  ['{2}× ({2} {})', [1.3, 1.15, 'met'], '1.30× (1.15 met)'],
  ['{2}× ({2} {})', 1.3, '1.30×'],
  ['{0} to {0}', [8, null], '8'],
  ['{0}', -0.2, '0'],
  ['{2}×', null, ''],
])('the format %s writes %j as "%s"', (format, cell, text) => {
  expect(formatCell(['', format], cell)).toBe(text);
});

test("a run replaces only its own CPU's tables of the same id, and a page shows the newest", () => {
  const folder = temporaryFolder();
  const machine = (cpu: string) => ({ cpu, isa: 'avx2', cores: 2 });
  const table = (date: string, ms: number) => ({ date, commit: 'abc', columns: ['ms'], rows: [[ms]] });
  mergeResults(folder, machine('A (R) 1'), { one: table('2026-01-01', 101), two: table('2026-01-01', 102) });
  mergeResults(folder, machine('B'), { one: table('2026-01-03', 103) });
  mergeResults(folder, machine('A (R) 1'), { one: table('2026-01-02', 104) });

  const shown = (marker: string) => {
    const page = fillPage(`<!-- results: ${marker} -->\n| 999 |\n<!-- end -->\n`, readResults(folder));
    return page.match(/(?<=\| )\d+/g);
  };
  expect(readResults(folder)('one').map(({ rows }) => rows)).toEqual([[[103]], [[104]]]);
  expect(shown('one')).toEqual(['103']);
  expect(shown('two')).toEqual(['102']);
  expect(shown('three')).toBeNull();
});

test('a page leaves out targets, and the columns that its marker names', () => {
  const table: Recorded = {
    ...{ cpu: 'A', isa: 'avx2', cores: 2, date: '2026-01-01', commit: 'abc' },
    columns: ['File', 'ms, cold', ['Ratio', '{2}× ({2} {})'], 'Target'],
    rows: [['a', 101, [0.8, 1, 'MISSED'], 'met']],
  };
  const fill = (title: string) =>
    fillPage(`<!-- results: one, without "${title}" -->\n<!-- end -->\n`, () => [table]);
  expect(fill('ms, cold')).toContain('| File | Ratio |\n|---|--:|\n| a | 0.80× |\n');
  expect(() => fill('ms')).toThrow('no column is "ms"');
});

test('a command takes the paths that are given, and names those that it lacks', () => {
  expect(fillIn('run.ts [a] [b] --c <c> <d>', { a: 'my a', c: 'my c' })).toEqual({
    words: ['run.ts', '--a', 'my a', '--c', 'my c'],
    missing: ['--d'],
  });
});
