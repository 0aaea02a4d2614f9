// A model's files. Engines map them into memory, so a file that is overwritten in place changes the weights of
// a running model. One that is replaced by a rename, or deleted, does not.
import { createHash } from 'node:crypto';
import { type BigIntStats, createReadStream, fstatSync, openSync, readSync, statSync } from 'node:fs';
import { PagewiseError } from '../errors.js';

const SAMPLES = 1024;
const SAMPLE_BYTES = 1024;

/** Its descriptor is closed when the thread ends. */
class WatchedFile {
  readonly #path: string;
  readonly #descriptor: number;
  readonly #sample: Buffer;
  #stats: BigIntStats;

  constructor(path: string) {
    this.#path = path;
    this.#descriptor = openSync(path, 'r');
    this.#stats = fstatSync(this.#descriptor, { bigint: true });
    this.#sample = this.#readSample();
  }

  /** `isLoading`: the engine has read it by its path, which must therefore still lead to it. */
  check(isLoading: boolean): void {
    const before = this.#stats;
    const now = isLoading
      ? statSync(this.#path, { bigint: true })
      : fstatSync(this.#descriptor, { bigint: true });
    // The change time also moves with a rename or a chmod. It alone shows a copy that has kept the old times.
    const isSame =
      now.ino === before.ino &&
      now.size === before.size &&
      now.mtimeNs === before.mtimeNs &&
      (now.ctimeNs === before.ctimeNs || this.#sample.equals(this.#readSample()));
    if (!isSame)
      throw new PagewiseError(
        'MODEL_FAILED',
        `${JSON.stringify(this.#path)} was changed under the running model`,
      );
    this.#stats = now;
  }

  #readSample(): Buffer {
    const hash = createHash('sha256');
    const piece = Buffer.alloc(SAMPLE_BYTES);
    const size = Number(this.#stats.size);
    for (let at = 0; at < size; at += Math.max(SAMPLE_BYTES, Math.ceil(size / SAMPLES)))
      hash.update(piece.subarray(0, readSync(this.#descriptor, piece, 0, SAMPLE_BYTES, at)));
    return hash.digest();
  }
}

export class Weights {
  /** Of the watched files. */
  bytes = 0;
  /** The SHA-256 of the files' bytes, one after another, if it was asked for. */
  hash: string | undefined;
  readonly #needsHash: boolean;
  #files: WatchedFile[] = [];

  constructor(needsHash: boolean) {
    this.#needsHash = needsHash;
  }

  /** See `WatchFiles`. */
  async watch(files: readonly string[], identity = files): Promise<void> {
    this.#files = files.map((path) => new WatchedFile(path));
    this.bytes = files.reduce((sum, path) => sum + statSync(path).size, 0);
    if (!this.#needsHash) return;
    const hash = createHash('sha256');
    for (const path of identity) {
      for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) hash.update(chunk);
    }
    this.hash = hash.digest('hex');
  }

  /** Throws if a file has changed since `watch`. A write moves the file's times before it changes its bytes. */
  check({ isLoading = false } = {}): void {
    for (const file of this.#files) file.check(isLoading);
  }
}
