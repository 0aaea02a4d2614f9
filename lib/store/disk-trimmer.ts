import { randomInt } from 'node:crypto';
import { unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { Condition, Semaphore } from './concurrency.js';
import { listFiles, listShards, type StoredFile, unlessMissing } from './disk-shard.js';
import { bytesOf, DiskUsage } from './disk-usage.js';

// Shares of the cap: trimming starts at the first and stops at the second. It starts below the cap so that
// writes have room while it runs.
const HIGH_WATER = 0.95;
const LOW_WATER = 0.85;
/**
 * Other processes may write to the folder too, so it is measured again each time this one has written this
 * share of the cap.
 */
const MEASURE_AFTER = 0.1;
/** A folder with fewer files takes milliseconds to trim, so writes wait for that and the cap is exact. */
const FOREGROUND_FILES = 1024;
const SHARDS_PER_CUTOFF = 32;
const DELETES_AT_ONCE = 8;
/** In the background, a sweep pauses for this many times as long as it has worked, to leave the disk to reads. */
const PAUSE_PER_WORK = 3;
const MAX_PAUSE_MS = 100;
const ABANDONED_AFTER_MS = 10 * 60_000;

const isTemporary = ({ path }: StoredFile): boolean => path.endsWith('.tmp');

/**
 * Keeps a folder within its cap, by deleting the least recently used files. A sweep lists one shard at a time
 * and deletes its files that are older than a cutoff, which is estimated from the shards seen so far. So room
 * is freed from the start of a sweep, however many files there are.
 */
export class DiskTrimmer {
  readonly #folder: string;
  readonly #maxBytes: number;
  readonly #usage = new DiskUsage();
  /** Writes ask for room one at a time. */
  readonly #reservations = new Semaphore(1);
  readonly #changed = new Condition();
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
  #isTrimming = false;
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
      this.#usage.add(shard, bytes);
    } finally {
      this.#writingBytes -= bytes;
      this.#changed.notifyAll();
    }
  }

  get #neededBytes(): number {
    return this.#usage.bytes + this.#writingBytes + this.#wantedBytes;
  }

  get #isFull(): boolean {
    return this.#usage.isKnown && this.#neededBytes > HIGH_WATER * this.#maxBytes;
  }

  get #excessBytes(): number {
    return this.#neededBytes - LOW_WATER * this.#maxBytes;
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
    if (this.#sweptFiles < FOREGROUND_FILES || !this.#usage.isKnown) return false;
    return this.#neededBytes <= this.#maxBytes || this.#creditBytes >= this.#wantedBytes;
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    this.#sweptFiles = 0;
    this.#failure = undefined;
    try {
      // A sweep may free nothing because its cutoff came from old measurements. After two such sweeps, give up.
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
    this.#isTrimming = false;
    this.#creditBytes = 0;
    this.#changed.notifyAll();
  }

  /** Resolves to the bytes that it freed. */
  async #sweep(): Promise<number> {
    this.#bytesSinceSweep = 0;
    const shards = this.#usage.listed(await listShards(this.#folder));
    // Start at a random shard, so that short-lived processes do not all trim the same ones.
    const first = randomInt(Math.max(1, shards.length));
    let cutoff: number | undefined;
    let freed = 0;
    for (const [index, shard] of [...shards.slice(first), ...shards.slice(0, first)].entries()) {
      const files = await this.#measure(shard);
      this.#isTrimming = this.#isFull || (this.#isTrimming && this.#excessBytes > 0);
      if (index % SHARDS_PER_CUTOFF === 0) cutoff = undefined;
      if (this.#isTrimming) cutoff ??= this.#usage.cutoffFor(this.#excessBytes);
      freed += await this.#trim(shard, files, cutoff ?? Number.NEGATIVE_INFINITY);
      this.#changed.notifyAll();
    }
    return freed;
  }

  async #measure(shard: string): Promise<StoredFile[]> {
    const before = this.#usage.bytesIn(shard);
    const files: StoredFile[] = [];
    for await (const some of listFiles(join(this.#folder, shard))) {
      files.push(...some);
      this.#sweptFiles += some.length;
      await this.#pause();
    }
    this.#usage.measured(shard, files, before);
    this.#usage.setAges(
      shard,
      files.filter((file) => !isTemporary(file)),
    );
    return files;
  }

  async #trim(shard: string, files: StoredFile[], cutoff: number): Promise<number> {
    const abandoned = files.filter(
      (file) => isTemporary(file) && file.usedAt < Date.now() - ABANDONED_AFTER_MS,
    );
    let freed = await this.#delete(shard, abandoned);
    const records = files.filter((file) => !isTemporary(file));
    if (!records.some(({ usedAt }) => usedAt <= cutoff)) return freed;
    records.sort((a, b) => a.usedAt - b.usedAt);
    while (this.#excessBytes > 0) {
      const count = records.slice(0, DELETES_AT_ONCE).filter(({ usedAt }) => usedAt <= cutoff).length;
      if (count === 0) break;
      freed += await this.#delete(shard, records.splice(0, count));
      await this.#pause();
    }
    this.#usage.setAges(shard, records);
    return freed;
  }

  async #delete(shard: string, files: StoredFile[]): Promise<number> {
    await Promise.all(files.map(({ path }) => unlessMissing(unlink(path))));
    const bytes = bytesOf(files);
    this.#usage.add(shard, -bytes);
    this.#creditBytes += bytes;
    this.#changed.notifyAll();
    return bytes;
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
