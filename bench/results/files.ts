// The results files: one for each CPU, with the latest run of each table.
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Table } from './table.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const RESULTS = join(ROOT, 'bench/results');

export interface Origin {
  /** The day, as in 2026-12-31. */
  date: string;
  commit: string;
  /** Those that the benchmark was given beside its usual ones. */
  flags?: string;
}

export interface Machine {
  cpu: string;
  isa: string;
  cores: number;
}

interface Results extends Machine {
  tables: Record<string, Origin & Table>;
}

export type Recorded = Machine & Origin & Table;

const read = (path: string): Results => JSON.parse(readFileSync(path, 'utf8'));

/** Returns what finds the tables of an id, from every CPU that has one, the newest first. */
export function readResults(folder = RESULTS): (id: string) => Recorded[] {
  const names = readdirSync(folder).filter((name) => name.endsWith('.json'));
  const all = names.sort().map((name) => read(join(folder, name)));
  return (id) =>
    all
      .flatMap(({ tables, ...machine }) => (tables[id] ? { ...machine, ...tables[id] } : []))
      .reverse()
      .sort((a, b) => b.date.localeCompare(a.date));
}

/** Replaces these tables in the CPU's file, and keeps its others. Returns the file's path. */
export function mergeResults(folder: string, machine: Machine, tables: Results['tables']): string {
  const name = machine.cpu
    .toLowerCase()
    .match(/[a-z0-9]+/g)
    ?.join('-');
  if (name === undefined)
    throw new RangeError(`the CPU's name must have a letter or a digit, got "${machine.cpu}"`);
  const path = join(folder, `${name}.json`);
  const merged = { ...machine, tables: { ...(existsSync(path) ? read(path).tables : {}), ...tables } };
  const input = JSON.stringify(merged, (_, value: unknown) =>
    typeof value === 'number' && !Number.isInteger(value) ? Number(value.toPrecision(6)) : value,
  );
  const biome = [
    join(ROOT, 'node_modules/@biomejs/biome/bin/biome'),
    'format',
    '--stdin-file-path=results.json',
  ];
  writeFileSync(path, execFileSync(process.execPath, biome, { input, cwd: ROOT }));
  return path;
}

export function describeOrigin({ cpu, isa, cores, date, commit }: Recorded): string {
  return `${cpu} (${isa}, ${cores} cores), at ${commit} on ${date}`;
}
