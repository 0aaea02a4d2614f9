import { fileURLToPath } from 'node:url';
import type { Store } from '../../lib/store/index.js';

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
