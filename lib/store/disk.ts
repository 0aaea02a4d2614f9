import { randomUUID } from 'node:crypto';
import { mkdir, readdir, readFile, rename, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import * as check from '../checks.js';
import type { Store } from './store.js';

const KEY = /^[0-9a-f]{64}$/;
// Whatever else is in the folder is neither counted nor touched.
const OWN_FILE = /^[0-9a-f]{64}\.pwk(\.[0-9a-f-]{36}\.tmp)?$/;
const BLOCK_BYTES = 4096;
// Trimming goes this far below the cap, and another process's writes are noticed after this much of our own.
const SLACK = 0.1;
const ABANDONED_AFTER_MS = 10 * 60_000;

interface File {
  path: string;
  bytes: number;
  usedAt: number;
}

const onDisk = (bytes: number): number => Math.ceil(bytes / BLOCK_BYTES) * BLOCK_BYTES;

/** Another process may remove any file at any time. */
async function unlessMissing<Result>(work: Promise<Result>): Promise<Result | undefined> {
  try {
    return await work;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

/** Records as files in a folder, which it makes. Several processes may share one. */
export class DiskStore implements Store {
  readonly #folder: string;
  readonly maxBytes: number;
  /** Bytes that may be written before the folder is measured again. */
  #allowance = 0;
  #trimming: Promise<void> | undefined;
  #lastUse = 0;

  /** The files that were used longest ago go first, to stay within `maxBytes` (default 16 GiB). */
  constructor(folder: string | URL, options: { maxBytes?: number } = {}) {
    const { maxBytes = 2 ** 34 } = check.fields('options', options, ['maxBytes']);
    const path = folder instanceof URL ? fileURLToPath(folder) : check.string('folder', folder);
    if (path === '' || path.includes('\0')) throw check.wrongValue('folder', 'a path', path);
    this.#folder = resolve(path);
    this.maxBytes = check.integer('maxBytes', maxBytes, 1, Number.MAX_SAFE_INTEGER);
  }

  async get(key: string): Promise<Uint8Array | undefined> {
    const record = await unlessMissing(readFile(this.#pathOf(key)));
    // A folder that is read-only still serves.
    if (record !== undefined) await this.has(key).catch(() => false);
    return record;
  }

  async has(key: string): Promise<boolean> {
    return (await unlessMissing(this.#touch(this.#pathOf(key)))) ?? false;
  }

  async set(key: string, record: Uint8Array): Promise<void> {
    const path = this.#pathOf(key);
    await this.#reserve(onDisk(record.length));
    // Keys and values give away the prompt, so only their owner may read them.
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    const draft = `${path}.${randomUUID()}.tmp`;
    try {
      await writeFile(draft, record, { mode: 0o600 });
      await this.#touch(draft);
      await rename(draft, path);
    } catch (error) {
      await rm(draft, { force: true });
      throw error;
    }
  }

  async delete(key: string): Promise<void> {
    await rm(this.#pathOf(key), { force: true });
  }

  #pathOf(key: string): string {
    if (!KEY.test(check.string('key', key))) throw check.wrongValue('key', '64 hexadecimal digits', key);
    return join(this.#folder, key.slice(0, 2), `${key}.pwk`);
  }

  // A file's time is its last use. The clock is too coarse to keep a burst of uses in order.
  async #touch(path: string): Promise<true> {
    this.#lastUse = Math.max(Date.now() / 1000, this.#lastUse + 1e-5);
    await utimes(path, this.#lastUse, this.#lastUse);
    return true;
  }

  async #reserve(bytes: number): Promise<void> {
    if (bytes > this.maxBytes)
      throw new RangeError(`a record of ${bytes} bytes cannot fit in maxBytes, ${this.maxBytes}`);
    while (this.#allowance < bytes) {
      this.#trimming ??= this.#trim(bytes).finally(() => {
        this.#trimming = undefined;
      });
      await this.#trimming;
    }
    this.#allowance -= bytes;
  }

  async #trim(wanted: number): Promise<void> {
    const files = (await this.#list()).sort((a, b) => a.usedAt - b.usedAt);
    const allowance = Math.max(wanted, SLACK * this.maxBytes);
    let used = files.reduce((sum, { bytes }) => sum + bytes, 0);
    for (const { path, bytes, usedAt } of files) {
      const isDraft = path.endsWith('.tmp');
      if (isDraft ? usedAt > Date.now() - ABANDONED_AFTER_MS : used + allowance <= this.maxBytes) continue;
      await rm(path, { force: true });
      used -= bytes;
    }
    this.#allowance = allowance;
  }

  async #list(): Promise<File[]> {
    const files: File[] = [];
    const entries = (await unlessMissing(readdir(this.#folder, { withFileTypes: true }))) ?? [];
    for (const { name } of entries.filter(
      (entry) => entry.isDirectory() && /^[0-9a-f]{2}$/.test(entry.name),
    )) {
      const folder = join(this.#folder, name);
      const add = async (file: string): Promise<void> => {
        const found = await unlessMissing(stat(join(folder, file)));
        if (found?.isFile())
          files.push({ path: join(folder, file), bytes: onDisk(found.size), usedAt: found.mtimeMs });
      };
      await Promise.all(
        ((await unlessMissing(readdir(folder))) ?? []).filter((file) => OWN_FILE.test(file)).map(add),
      );
    }
    return files;
  }
}
