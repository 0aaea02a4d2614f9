// Runs the benchmarks, and merges their tables into this CPU's results file. README.md describes it.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join, relative, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { capabilities } from '../../lib/index.js';
import { choices, text } from '../flags.js';
import { BENCHMARKS, type Benchmark, fillIn, PATH_FLAGS } from './benchmarks.js';
import { mergeResults, type Origin, RESULTS, ROOT } from './files.js';
import { TABLES_FILE } from './recorder.js';
import type { Table } from './table.js';

type Tables = Record<string, Table>;

const NAMES = Object.keys(BENCHMARKS) as (keyof typeof BENCHMARKS)[];

const { values, positionals: extras } = parseArgs({
  allowPositionals: true,
  options: {
    ...(Object.fromEntries(PATH_FLAGS.map((flag) => [flag, { type: 'string' }])) as Record<
      (typeof PATH_FLAGS)[number],
      { type: 'string' }
    >),
    cpu: text(cpus()[0]?.model.trim() ?? 'unknown'),
    only: text(NAMES.join()),
    results: text(RESULTS),
  },
});
const names = choices('--only', values.only, NAMES);

// A wrong path should not come to light after an hour.
const paths: Record<string, string> = {};
for (const flag of [...PATH_FLAGS, 'results'] as const) {
  const path = values[flag];
  if (path === undefined) continue;
  if (flag !== 'files' && !existsSync(path)) throw new RangeError(`--${flag} must exist, got ${path}`);
  paths[flag] = resolve(path);
}

function originNow(): Origin {
  const git = (...args: string[]) => execFileSync('git', args, { cwd: ROOT, encoding: 'utf8' }).trim();
  const changes = git('status', '--porcelain', '--', 'native', 'lib', 'bench/*.ts', 'bench/*.py');
  return {
    date: new Date().toISOString().slice(0, 10),
    commit: git('rev-parse', '--short', 'HEAD') + (changes ? ' with changes' : ''),
    flags: extras.join(' ') || undefined,
  };
}

/** Nothing if the script failed. */
function runScript([script, ...args]: string[]): { tables: Tables; isMet: boolean } | undefined {
  const folder = mkdtempSync(join(tmpdir(), 'pagewise-record-'));
  const file = join(folder, 'tables.json');
  try {
    const { status } = spawnSync(
      process.execPath,
      ['--import', 'tsx', `bench/${script}`, ...args, ...extras],
      {
        cwd: ROOT,
        stdio: 'inherit',
        env: { ...process.env, [TABLES_FILE]: file },
      },
    );
    if (existsSync(file)) return { tables: JSON.parse(readFileSync(file, 'utf8')), isMet: status === 0 };
    return undefined;
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Returns what became of the benchmark. */
function recordOne(name: string, { commands, installed }: Benchmark): string {
  if (installed && !existsSync(join(ROOT, 'bench', installed[0]))) return `skipped: run ${installed[1]}`;
  const filled = commands.map((command) => fillIn(command, paths));
  const missing = new Set(filled.flatMap((command) => command.missing));
  if (missing.size > 0) return `skipped: it needs ${[...missing].join(', ')}`;

  console.log(`\n## ${name}\n`);
  const [origin, start] = [originNow(), performance.now()];
  const tables: Record<string, Origin & Table> = {};
  let metAll = true;
  for (const { words } of filled) {
    const run = runScript(words);
    if (!run) {
      process.exitCode = 1;
      return 'FAILED, and its earlier results are kept';
    }
    metAll &&= run.isMet;
    for (const [id, table] of Object.entries(run.tables))
      tables[id] = { ...origin, ...table, rows: [...(tables[id]?.rows ?? []), ...table.rows] };
  }
  const { isa, cores } = capabilities();
  const path = mergeResults(values.results, { cpu: values.cpu, isa, cores }, tables);
  const minutes = ((performance.now() - start) / 60_000).toFixed(1);
  return `recorded in ${relative('', path)} after ${minutes} minutes${metAll ? '' : ', with a target missed'}`;
}

const outcomes = names.map((name) => `${name.padEnd(17)}${recordOne(name, BENCHMARKS[name])}`);
console.log(['', ...outcomes, '', 'npm run bench:docs puts the results into the docs.'].join('\n'));
