// What is kept of one repository:
//   NAME.files/    one model's file, or its parts
//   TAG.ref        the first file of the model that a tag led to, so that the name loads offline
//   partial-*/     work in progress
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';

const PARTIAL = /^partial-(\d+)-(.*)-\w{6}$/;
/** After this long, another machine's work counts as abandoned. */
const ABANDONED_MS = 7 * 24 * 3600 * 1000;

const thisHost = () => encodeURIComponent(hostname());
/** The name for "no tag" starts with an at sign, which no real tag does. */
const refName = (tag: string | undefined) => `${tag?.toUpperCase() ?? '@default'}.ref`;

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
    const path = join(this.#folder, await readFile(ref, 'utf8'));
    return existsSync(path) ? path : undefined;
  }

  /**
   * Returns the path of `file` in the model called `name`, and has the tags lead to it. Unless it is there
   * already, `make` fills `folder`, and may use `scratch` meanwhile.
   */
  async keep(
    { name, file, tags }: { name: string; file: string; tags: readonly (string | undefined)[] },
    make: (folder: string, scratch: string) => Promise<void>,
  ): Promise<string> {
    const model = `${encodeURIComponent(name)}.files`;
    const path = join(this.#folder, model, file);
    await mkdir(this.#folder, { recursive: true });
    await this.#removeAbandoned();
    const partial = await mkdtemp(join(this.#folder, `partial-${process.pid}-${thisHost()}-`));
    try {
      if (!existsSync(path)) {
        // Someone may have deleted the file, and left other parts.
        await rm(join(this.#folder, model), { recursive: true, force: true });
        const [folder, scratch] = [join(partial, 'model'), join(partial, 'scratch')];
        await Promise.all([mkdir(folder), mkdir(scratch)]);
        await make(folder, scratch);
        await rename(folder, join(this.#folder, model)).catch((error) => {
          // Otherwise another process has just kept the same model.
          if (!existsSync(path)) throw error;
        });
      }
      for (const ref of tags.map(refName)) {
        await writeFile(join(partial, ref), join(model, file), { flush: true });
        await rename(join(partial, ref), join(this.#folder, ref));
      }
      return path;
    } finally {
      await rm(partial, { recursive: true, force: true });
    }
  }

  async #removeAbandoned(): Promise<void> {
    for (const name of await readdir(this.#folder)) {
      const [, pid, host] = PARTIAL.exec(name) ?? [];
      if (pid === undefined) continue;
      const path = join(this.#folder, name);
      const age = await stat(path).then(
        ({ mtimeMs }) => Date.now() - mtimeMs,
        () => 0,
      );
      if (age > ABANDONED_MS || (host === thisHost() && hasExited(Number(pid))))
        await rm(path, { recursive: true, force: true });
    }
  }
}
