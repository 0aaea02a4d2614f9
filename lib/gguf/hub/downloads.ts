// What is kept of one repository:
//   NAME.files/          one model's file, or its parts
//   TAG.ref              the first file of the model that a tag led to, so that the name loads offline
//   partial-*/           one download's work in progress
//   SHA256.incomplete/   a file that a download left, for the next to go on from
// A download takes an incomplete file by renaming it into its own folder, so no two write one file, and
// there is no lock for a killed process to leave behind.
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, join, resolve } from 'node:path';
import type { HubFile } from './client.js';

const PARTIAL = /^partial-(\d+)-(.*)-\w{6}$/;
const INCOMPLETE = /^[0-9a-f]{64}\.incomplete$/;
/** After this long, another machine's work counts as abandoned, and an incomplete file as unwanted. */
const ABANDONED_MS = 7 * 24 * 3600 * 1000;

type Tags = readonly (string | undefined)[];

export interface Work {
  /** Becomes the model's folder. */
  folder: string;
  /** Is removed afterwards. */
  scratch: string;
  /** Where to download each file to. What an earlier download got of it is there already. */
  claim(files: readonly HubFile[]): Promise<(file: HubFile) => string>;
}

const thisHost = () => encodeURIComponent(hostname());
/** The name for "no tag" starts with an at sign, which no real tag does. */
const refName = (tag: string | undefined) => `${tag?.toUpperCase() ?? '@default'}.ref`;
const remove = (path: string) => rm(path, { recursive: true, force: true });

function hasExited(pid: number): boolean {
  try {
    return !process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH';
  }
}

/**
 * The downloaded models of one repository. Each appears by an atomic rename, so it is complete even if
 * processes race or are killed.
 */
export class Downloads {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** The file that the tag led to before, if it is still there. */
  async find(tag: string | undefined): Promise<string | undefined> {
    const ref = join(this.#folder, refName(tag));
    if (!existsSync(ref)) return undefined;
    const path = resolve(this.#folder, await readFile(ref, 'utf8'));
    return existsSync(path) ? path : undefined;
  }

  /** Has the tags lead to `path`, which is absolute for a file that is kept elsewhere. */
  async refer(tags: Tags, path: string): Promise<void> {
    const partial = await this.#begin();
    try {
      for (const ref of tags.map(refName)) {
        await writeFile(join(partial, ref), path, { flush: true });
        await rename(join(partial, ref), join(this.#folder, ref));
      }
    } finally {
      await remove(partial);
    }
  }

  /**
   * Returns the path of `file` in the model called `name`, and has the tags lead to it. Unless it is there
   * already, `make` writes it. If that is aborted or its download fails, the claimed files stay for the next.
   */
  async keep(
    { name, file, tags, signal }: { name: string; file: string; tags: Tags; signal?: AbortSignal },
    make: (work: Work) => Promise<void>,
  ): Promise<string> {
    const model = `${encodeURIComponent(name)}.files`;
    const path = join(this.#folder, model, file);
    if (!existsSync(path)) {
      // Someone may have deleted the file, and left other parts.
      if (existsSync(join(this.#folder, model)) && !existsSync(path)) await remove(join(this.#folder, model));
      const partial = await this.#begin();
      try {
        const [folder, scratch] = [join(partial, 'model'), join(partial, 'scratch')];
        await Promise.all([mkdir(folder), mkdir(scratch)]);
        await make({ folder, scratch, claim: (files) => this.#claim(files, partial, scratch) });
        await rename(folder, join(this.#folder, model)).catch((error) => {
          // Otherwise another process has just kept the same model.
          if (!existsSync(path)) throw error;
        });
      } catch (error) {
        if (signal?.aborted || Object(error).code === 'DOWNLOAD_FAILED') await this.#release(partial);
        throw error;
      } finally {
        await remove(partial);
      }
    }
    await this.refer(tags, join(model, file));
    return path;
  }

  async #begin(): Promise<string> {
    await mkdir(this.#folder, { recursive: true });
    await this.#removeAbandoned();
    return mkdtemp(join(this.#folder, `partial-${process.pid}-${thisHost()}-`));
  }

  async #claim(files: readonly HubFile[], partial: string, scratch: string) {
    const folders = new Map<HubFile, string>();
    for (const file of files) {
      const name = `${file.lfs?.oid}.incomplete`;
      // Without a hash, nothing would show that the file has changed since.
      if (!INCOMPLETE.test(name)) continue;
      const own = join(partial, name);
      await rename(join(this.#folder, name), own).catch(() => mkdir(own, { recursive: true }));
      folders.set(file, own);
    }
    return (file: HubFile) => join(folders.get(file) ?? scratch, basename(file.path));
  }

  /** Offers the files that `partial` has begun to later downloads. Where two offer one file, the first stays. */
  async #release(partial: string): Promise<void> {
    const offer = async (name: string) => {
      const [file] = await readdir(join(partial, name));
      if (file && (await stat(join(partial, name, file))).size > 0)
        await rename(join(partial, name), join(this.#folder, name));
    };
    const names = await readdir(partial).catch(() => []);
    await Promise.allSettled(names.filter((name) => INCOMPLETE.test(name)).map(offer));
  }

  async #removeAbandoned(): Promise<void> {
    for (const name of await readdir(this.#folder)) {
      const [, pid, host] = PARTIAL.exec(name) ?? [];
      if (pid === undefined && !INCOMPLETE.test(name)) continue;
      const path = join(this.#folder, name);
      const age = await stat(path).then(
        ({ mtimeMs }) => Date.now() - mtimeMs,
        () => 0,
      );
      const wasKilled = host === thisHost() && hasExited(Number(pid));
      if (wasKilled) await this.#release(path);
      if (wasKilled || age > ABANDONED_MS) await remove(path);
    }
  }
}
