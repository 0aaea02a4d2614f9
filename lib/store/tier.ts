import type { CacheHandle, NativeLayer, NativePrompt } from '../../binding.js';
import { addon } from '../addon.js';
import { waitAtMost } from './concurrency.js';
import { type Publish, StoreConnection } from './connection.js';
import { StoredFormat } from './format.js';
import type { TierOptions } from './options.js';
import { Records } from './records.js';
import { restore } from './restore.js';
import { SaveQueue } from './save-queue.js';
import type { StoreStats } from './store.js';
import { StoredPath } from './stored-path.js';

/** When a store was down, a prefetch waits this share of a call's timeout to learn whether it is back. */
const PROBE_SHARE = 0.05;

/** The storage tier below a cache: it saves closed sequences in the background, and prefetches prompts. */
export class StoreTier {
  readonly saves: SaveQueue;
  readonly #cache: CacheHandle;
  readonly #format: StoredFormat;
  readonly #connection: StoreConnection;
  readonly #prefetchMs: number;

  constructor(cache: CacheHandle, layers: readonly NativeLayer[], options: TierOptions, publish: Publish) {
    this.#cache = cache;
    this.#format = new StoredFormat(cache, options.modelId, layers);
    this.#connection = new StoreConnection(options, publish);
    this.#prefetchMs = options.prefetchTimeoutMs;
    this.saves = new SaveQueue(cache, this.#format, this.#connection);
  }

  /** Whether the store keeps failing, so that nothing should wait for a save. */
  get isDown(): boolean {
    return this.#connection.reads.isOpen || this.#connection.writes.isOpen;
  }

  stats(): StoreStats {
    return { ...this.#connection.stats, queued: this.saves.size };
  }

  async prefetch(prompt: NativePrompt): Promise<number> {
    const deadline = performance.now() + this.#prefetchMs;
    const { reads, stats } = this.#connection;
    // Back-pressure: `close` is synchronous and cannot wait for the queue, so new requests wait here instead.
    if (this.saves.isBehind) await waitAtMost(this.#prefetchMs / 2, this.saves.caughtUp());
    if (reads.isOpen && reads.claimTrial())
      await waitAtMost(
        Math.min(PROBE_SHARE * this.#connection.timeoutMs, this.#prefetchMs / 4),
        this.#probe(),
      );

    const before = addon.resumable(this.#cache, prompt);
    if (before >= addon.resumeLimit(prompt, prompt.tokens.length)) return 0;
    if (reads.isOpen) {
      stats.skipped++;
      return 0;
    }
    await this.#restore(prompt, before, deadline);
    const restored = Math.max(0, addon.resumable(this.#cache, prompt) - before);
    stats.restoredTokens += restored;
    return restored;
  }

  async #restore(prompt: NativePrompt, resumable: number, deadline: number): Promise<void> {
    const records = new Records(this.#connection);
    const path = new StoredPath(this.#format, records, prompt.scope, addon.promptKeys(this.#cache, prompt));
    const timer = setTimeout(
      () => records.expire(new Error(`a prefetch did not end within ${this.#prefetchMs} ms`)),
      Math.max(0, Math.ceil(deadline - performance.now())),
    );
    try {
      await restore(this.#cache, prompt, path, resumable);
    } finally {
      clearTimeout(timer);
    }
    this.#connection.reads.report(!records.failed);
  }

  /** Asks a store that was down about one record. It goes on in the background if the answer is slow. */
  async #probe(): Promise<void> {
    const { reads, writes } = this.#connection;
    const records = new Records(this.#connection, { keepsProcessAlive: false });
    await records.get(this.#format.rootOf('').toString('hex'), () => true);
    reads.report(!records.failed);
    if (!records.failed) writes.report(true);
  }
}
