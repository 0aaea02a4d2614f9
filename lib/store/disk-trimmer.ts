import { randomInt } from 'node:crypto';
import { unlink } from 'node:fs/promises';
import { Condition, Semaphore } from './concurrency.js';
import { listFiles, listShards, type StoredFile, unlessMissing } from './disk-shard.js';

// Shares of the cap: trimming starts at the first and stops at the second. It starts below the cap so that
// writes have room while it runs.
const HIGH_WATER = 0.95;
const LOW_WATER = 0.85;
/**
 * Other processes may write to the folder too, so it is measured again each time this one has written this
 * share of the cap.
 */
const MEASURE_AFTER = 0.1;
// Keys are hashes, so a few shards with this many files between them are a fair sample of the rest. A folder
// with fewer files takes milliseconds to trim, so writes wait for that and the cap is exact.
const SAMPLE_SHARDS = 3;
const SAMPLE_FILES = 1024;
const DELETES_AT_ONCE = 8;
/** In the background, a sweep pauses for this many times as long as it has worked, to leave the disk to reads. */
const PAUSE_PER_WORK = 3;
const MAX_PAUSE_MS = 100;
const ABANDONED_AFTER_MS = 10 * 60_000;

const isTemporary = ({ path }: StoredFile): boolean => path.endsWith('.tmp');
const bytesOf = (files: StoredFile[]): number => files.reduce((sum, { bytes }) => sum + bytes, 0);
const recordsByAge = (files: StoredFile[]): StoredFile[] =>
  files.filter((file) => !isTemporary(file)).sort((a, b) => a.usedAt - b.usedAt);

/** The time of use up to which these files have to go, in order to free `bytes`. */
function cutoffFor(files: StoredFile[], bytes: number): number {
  let cutoff = Number.NEGATIVE_INFINITY;
  let freed = 0;
  for (const file of recordsByAge(files)) {
    if (freed >= bytes) break;
    cutoff = file.usedAt;
    freed += file.bytes;
  }
  return cutoff;
}

/**
 * Keeps a folder within its cap, by deleting the least recently used files. A sweep takes its first shards as
 * a sample of the folder's size and ages, and then lists and trims the others one at a time. So it frees room
 * from its start, and needs little memory, however many files there are.
 */
export class DiskTrimmer {
  readonly #folder: string;
  readonly #maxBytes: number;
  readonly #bytesByShard = new Map<string, number>();
  /** Writes ask for room one at a time. */
  readonly #reservations = new Semaphore(1);
  readonly #changed = new Condition();
  #usedBytes = 0;
  /** Whether every shard has been measured or estimated. */
  #isSizeKnown = false;
  /** The size of the write that is asking for room now. */
  #wantedBytes = 0;
  #writingBytes = 0;
  #bytesSinceSweep = Number.POSITIVE_INFINITY;
  /**
   * Bytes that have been freed and not yet used again. A write may spend them, so that a folder that is far
   * over its cap still takes writes while it shrinks.
   */
  #creditBytes = 0;
  #isRunning = false;
  #sweptFiles = 0;
  #failure: { error: unknown } | undefined;
  #workingSince = 0;
  #endPause = (): void => {};

  constructor(folder: string, maxBytes: number) {
    this.#folder = folder;
    this.#maxBytes = maxBytes;
  }

  /** Runs `write`, which adds `bytes` to a shard, once there is room. */
  async withRoom(shard: string, bytes: number, write: () => Promise<void>): Promise<void> {
    await this.#reservations.run(1, () => this.#reserve(bytes));
    try {
      await write();
      this.#add(shard, bytes);
    } finally {
      this.#writingBytes -= bytes;
      this.#changed.notifyAll();
    }
  }

  get #neededBytes(): number {
    return this.#usedBytes + this.#writingBytes + this.#wantedBytes;
  }

  get #isFull(): boolean {
    return this.#neededBytes > HIGH_WATER * this.#maxBytes;
  }

  get #excessBytes(): number {
    return this.#neededBytes - LOW_WATER * this.#maxBytes;
  }

  #add(shard: string, bytes: number): void {
    this.#bytesByShard.set(shard, (this.#bytesByShard.get(shard) ?? 0) + bytes);
    this.#usedBytes += bytes;
  }

  async #reserve(bytes: number): Promise<void> {
    this.#wantedBytes = bytes;
    try {
      await this.#makeRoom();
      // A file cannot be deleted while it is being written, so wait for those writes to end and trim again.
      while (!this.#isRunning && this.#neededBytes > this.#maxBytes && this.#writingBytes > 0) {
        await this.#changed.wait();
        await this.#makeRoom();
      }
    } finally {
      this.#wantedBytes = 0;
    }
    this.#writingBytes += bytes;
    this.#bytesSinceSweep += bytes;
    this.#creditBytes = Math.max(0, this.#creditBytes - bytes);
  }

  async #makeRoom(): Promise<void> {
    const isDue = this.#isFull || this.#bytesSinceSweep > MEASURE_AFTER * this.#maxBytes;
    if (isDue && !this.#isRunning) {
      // A sweep would count a file twice while it is being written, and so trim a folder that has room.
      while (this.#writingBytes > 0) await this.#changed.wait();
      void this.#run();
    }
    while (this.#isRunning && !this.#mayWriteDuringSweep()) {
      this.#endPause();
      await this.#changed.wait();
    }
    if (this.#failure) throw this.#failure.error;
  }

  #mayWriteDuringSweep(): boolean {
    if (this.#sweptFiles < SAMPLE_FILES || !this.#isSizeKnown) return false;
    return this.#neededBytes <= this.#maxBytes || this.#creditBytes >= this.#wantedBytes;
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    this.#sweptFiles = 0;
    this.#failure = undefined;
    try {
      // A sweep frees nothing if the folder fills only near its end, so it takes two such sweeps to give up.
      for (let fruitless = 0; fruitless < 2; ) {
        fruitless = (await this.#sweep()) > 0 ? 0 : fruitless + 1;
        if (!this.#isFull) break;
      }
    } catch (error) {
      this.#failure = { error };
      // Makes the next write start another sweep, so that it fails too if the fault lasts.
      this.#bytesSinceSweep = Number.POSITIVE_INFINITY;
    }
    this.#isRunning = false;
    this.#creditBytes = 0;
    this.#changed.notifyAll();
  }

  /** Resolves to the bytes that it freed. */
  async #sweep(): Promise<number> {
    this.#bytesSinceSweep = 0;
    const shards = [...new Set([...(await listShards(this.#folder)), ...this.#bytesByShard.keys()])];
    const shardCount = shards.length;
    // Start at a random shard, so that short-lived processes do not all trim the same ones.
    shards.push(...shards.splice(0, randomInt(Math.max(1, shardCount))));
    const sample = await this.#takeSample(shards);
    const sampledShare = 1 - shards.length / shardCount;
    let cutoff: number | undefined;
    const trim = (files: StoredFile[]): Promise<number> => {
      if (this.#isFull) cutoff ??= cutoffFor(sample, sampledShare * this.#excessBytes);
      return this.#trim(files, cutoff ?? Number.NEGATIVE_INFINITY);
    };
    let freed = await trim(sample);
    for (const shard of shards) freed += await trim(await this.#measure(shard));
    return freed;
  }

  /** Measures the first of `shards` and removes them from it. The rest get an estimate, if they have no size yet. */
  async #takeSample(shards: string[]): Promise<StoredFile[]> {
    const sample: StoredFile[][] = [];
    for (const shard of shards) {
      sample.push(await this.#measure(shard));
      if (sample.length >= SAMPLE_SHARDS && sample.flat().length >= SAMPLE_FILES) break;
    }
    shards.splice(0, sample.length);
    // The median, so that one odd shard does not stand for all.
    const typicalBytes = sample.map(bytesOf).sort((a, b) => a - b)[sample.length >> 1] ?? 0;
    for (const shard of shards) if (!this.#bytesByShard.has(shard)) this.#add(shard, typicalBytes);
    this.#isSizeKnown = true;
    return sample.flat();
  }

  async #measure(shard: string): Promise<StoredFile[]> {
    // What is written during the listing may not be in it, so only the size from before is replaced.
    const before = this.#bytesByShard.get(shard) ?? 0;
    const files: StoredFile[] = [];
    for await (const some of listFiles(this.#folder, shard)) {
      files.push(...some);
      this.#sweptFiles += some.length;
      await this.#pause();
    }
    this.#add(shard, bytesOf(files) - before);
    this.#changed.notifyAll();
    return files;
  }

  async #trim(files: StoredFile[], cutoff: number): Promise<number> {
    const abandonedBefore = Date.now() - ABANDONED_AFTER_MS;
    let freed = await this.#delete(
      files.filter((file) => isTemporary(file) && file.usedAt < abandonedBefore),
    );
    const old = recordsByAge(files.filter(({ usedAt }) => usedAt <= cutoff));
    while (old.length > 0 && this.#excessBytes > 0) {
      freed += await this.#delete(old.splice(0, DELETES_AT_ONCE));
      await this.#pause();
    }
    return freed;
  }

  async #delete(files: StoredFile[]): Promise<number> {
    await Promise.all(files.map(({ path }) => unlessMissing(unlink(path))));
    for (const { shard, bytes } of files) this.#add(shard, -bytes);
    this.#creditBytes += bytesOf(files);
    this.#changed.notifyAll();
    return bytesOf(files);
  }

  /** Pauses the sweep, unless a write is waiting for it. The timer does not keep the process alive. */
  async #pause(): Promise<void> {
    if (this.#reservations.isIdle) {
      const pauseMs = Math.min(PAUSE_PER_WORK * (performance.now() - this.#workingSince), MAX_PAUSE_MS);
      await new Promise<void>((resolve) => {
        this.#endPause = resolve;
        setTimeout(resolve, pauseMs).unref();
      });
    }
    this.#workingSince = performance.now();
  }
}
