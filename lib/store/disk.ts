import { randomUUID } from 'node:crypto';
import { mkdir, readFile, rename, rm, utimes, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import * as check from '../checks.js';
import { onDisk, shardOf, unlessMissing } from './disk-shard.js';
import { DiskTrimmer } from './disk-trimmer.js';
import type { Store } from './store.js';

const KEY = /^[0-9a-f]{64}$/;

/** Records as files in a folder, which it makes. Several processes may share one. */
export class DiskStore implements Store {
  readonly #folder: string;
  readonly maxBytes: number;
  readonly #trimmer: DiskTrimmer;
  #lastUse = 0;

  /** The files that were used longest ago go first, to stay within `maxBytes` (default 16 GiB). */
  constructor(folder: string | URL, options: { maxBytes?: number } = {}) {
    const { maxBytes = 2 ** 34 } = check.fields('options', options, ['maxBytes']);
    const path = folder instanceof URL ? fileURLToPath(folder) : check.string('folder', folder);
    if (path === '' || path.includes('\0')) throw check.wrongValue('folder', 'a path', path);
    this.#folder = resolve(path);
    this.maxBytes = check.integer('maxBytes', maxBytes, 1, Number.MAX_SAFE_INTEGER);
    this.#trimmer = new DiskTrimmer(this.#folder, this.maxBytes);
  }

  async get(key: string): Promise<Uint8Array | undefined> {
    const record = await unlessMissing(readFile(this.#pathOf(key)));
    // Marks the record as used. That fails in a read-only folder, whose records can still be read.
    if (record !== undefined) await this.has(key).catch(() => false);
    return record;
  }

  async has(key: string): Promise<boolean> {
    return (await unlessMissing(this.#touch(this.#pathOf(key)))) ?? false;
  }

  async set(key: string, record: Uint8Array): Promise<void> {
    const path = this.#pathOf(key);
    const bytes = onDisk(record.length);
    if (bytes > this.maxBytes)
      throw new RangeError(`a record of ${bytes} bytes cannot fit in maxBytes, ${this.maxBytes}`);
    await this.#trimmer.withRoom(shardOf(key), bytes, () => this.#write(path, record));
  }

  async delete(key: string): Promise<void> {
    await rm(this.#pathOf(key), { force: true });
  }

  async #write(path: string, record: Uint8Array): Promise<void> {
    // A prompt can be recovered from its KV data, so only the files' owner may read them.
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    const temporary = `${path}.${randomUUID()}.tmp`;
    try {
      await writeFile(temporary, record, { mode: 0o600 });
      await this.#touch(temporary);
      await rename(temporary, path);
    } catch (error) {
      await rm(temporary, { force: true });
      throw error;
    }
  }

  #pathOf(key: string): string {
    if (!KEY.test(check.string('key', key))) throw check.wrongValue('key', '64 hexadecimal digits', key);
    return join(this.#folder, shardOf(key), `${key}.pwk`);
  }

  // A file's modification time records its last use. The clock is too coarse to order a burst of uses, so each
  // gets a slightly later time than the one before.
  async #touch(path: string): Promise<true> {
    this.#lastUse = Math.max(Date.now() / 1000, this.#lastUse + 1e-5);
    await utimes(path, this.#lastUse, this.#lastUse);
    return true;
  }
}
