import { spawnSync } from 'node:child_process';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import type { Store } from '../../lib/store/index.js';

/** A server to test with, if one is installed. */
export const program = ['valkey-server', 'redis-server'].find(
  (name) => spawnSync(name, ['--version']).status === 0,
);

export class MemoryStore implements Store {
  readonly records = new Map<string, Uint8Array>();

  async get(key: string) {
    return this.records.get(key);
  }
  async set(key: string, record: Uint8Array) {
    this.records.set(key, record);
  }
  async has(key: string) {
    return this.records.has(key);
  }
  async delete(key: string) {
    this.records.delete(key);
  }
}

export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'pagewise-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function filesIn(folder: string) {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

/** The arguments that run writer.ts in another process. */
export function writer(where: string, ...seeds: (number | string)[]) {
  return [
    '--import',
    'tsx',
    fileURLToPath(new URL('writer.ts', import.meta.url)),
    where,
    ...seeds.map(String),
  ];
}
