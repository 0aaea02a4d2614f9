import type { StoredFile } from './disk-shard.js';

const QUANTILES = 32;
// Keys are hashes, so a few shards with this many files between them are a fair sample of the rest.
const SAMPLE_SHARDS = 3;
const SAMPLE_FILES = 1024;

/** Files of `bytes` in all, none of which was used after `usedAt`. */
interface Quantile {
  usedAt: number;
  bytes: number;
}

function quantilesOf(files: StoredFile[]): Quantile[] {
  const sorted = files.toSorted((a, b) => a.usedAt - b.usedAt);
  const size = Math.ceil(sorted.length / QUANTILES);
  const quantiles: Quantile[] = [];
  for (let i = 0; i < sorted.length; i += size) {
    const part = sorted.slice(i, i + size);
    quantiles.push({ usedAt: part.at(-1)?.usedAt ?? 0, bytes: bytesOf(part) });
  }
  return quantiles;
}

export const bytesOf = (files: { bytes: number }[]): number =>
  files.reduce((sum, { bytes }) => sum + bytes, 0);

/** How much a folder holds and how old it is, by shard, in memory that does not grow with the files. */
export class DiskUsage {
  readonly #bytes = new Map<string, number>();
  readonly #ages = new Map<string, Quantile[]>();
  /** The shards that were there at first and have not been measured. Undefined until they are listed. */
  #unmeasured: Set<string> | undefined;
  /** What the measured shards held at first, before any trimming. */
  readonly #sample: number[] = [];
  #sampleFiles = 0;
  #typicalBytes = 0;
  #countedBytes = 0;

  /** Whether `bytes` can be relied on. */
  get isKnown(): boolean {
    return this.#unmeasured?.size === 0 || this.#hasSample;
  }

  get bytes(): number {
    return this.#countedBytes + (this.#unmeasured?.size ?? 0) * this.#typicalBytes;
  }

  get #hasSample(): boolean {
    return this.#sample.length >= SAMPLE_SHARDS && this.#sampleFiles >= SAMPLE_FILES;
  }

  /** The shards to measure: those that exist, and those that did. */
  listed(shards: string[]): string[] {
    this.#unmeasured ??= new Set(shards);
    return [...new Set([...shards, ...this.#unmeasured, ...this.#bytes.keys()])];
  }

  bytesIn(shard: string): number {
    return this.#bytes.get(shard) ?? 0;
  }

  add(shard: string, bytes: number): void {
    this.#bytes.set(shard, this.bytesIn(shard) + bytes);
    this.#countedBytes += bytes;
  }

  /** `before` is `bytesIn` from when the listing began. What was added since may not be among the files. */
  measured(shard: string, files: StoredFile[], before: number): void {
    this.add(shard, bytesOf(files) - before);
    if (!this.#unmeasured?.delete(shard)) return;
    this.#sample.push(bytesOf(files));
    this.#sampleFiles += files.length;
    // The median, so that one odd shard does not stand for all.
    this.#typicalBytes = this.#sample.toSorted((a, b) => a - b)[this.#sample.length >> 1] ?? 0;
  }

  setAges(shard: string, files: StoredFile[]): void {
    this.#ages.set(shard, quantilesOf(files));
  }

  /** The time of use up to which files have to go, in order to free `bytes` from the whole folder. */
  cutoffFor(bytes: number): number {
    let left = (bytes * this.#ages.size) / (this.#ages.size + (this.#unmeasured?.size ?? 0));
    let cutoff = Number.NEGATIVE_INFINITY;
    for (const quantile of [...this.#ages.values()].flat().sort((a, b) => a.usedAt - b.usedAt)) {
      if (left <= 0) break;
      cutoff = quantile.usedAt;
      left -= quantile.bytes;
    }
    return cutoff;
  }
}
