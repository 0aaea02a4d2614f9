import type { CacheHandle, NativeLayer, NativePrompt } from '../../binding.js';
import { addon } from '../addon.js';
import { waitAtMost } from './concurrency.js';
import { Format } from './format.js';
import { Link, type Publish } from './link.js';
import type { TierOptions } from './options.js';
import { Records } from './records.js';
import { restore } from './restore.js';
import { SaveQueue } from './save-queue.js';
import type { StoreStats } from './store.js';
import { StoredPath } from './stored-path.js';

/** The share of a call's timeout for which a prefetch waits to hear whether a store is back. */
const PROBE_SHARE = 0.05;

/** A cache's store: the queue of sequences to write behind, and the way back. */
export class Tier {
  readonly saves: SaveQueue;
  readonly #cache: CacheHandle;
  readonly #format: Format;
  readonly #link: Link;
  readonly #prefetchMs: number;

  constructor(cache: CacheHandle, layers: readonly NativeLayer[], options: TierOptions, publish: Publish) {
    this.#cache = cache;
    this.#format = new Format(cache, options.modelId, layers);
    this.#link = new Link(options, publish);
    this.#prefetchMs = options.prefetchTimeoutMs;
    this.saves = new SaveQueue(cache, this.#format, this.#link);
  }

  /** Whether the store keeps failing, so that nothing should wait for a save. */
  get isDown(): boolean {
    return this.#link.reads.isOpen || this.#link.writes.isOpen;
  }

  stats(): StoreStats {
    return { ...this.#link.stats, queued: this.saves.size };
  }

  async prefetch(prompt: NativePrompt): Promise<number> {
    const deadline = performance.now() + this.#prefetchMs;
    const { reads, stats } = this.#link;
    // Back-pressure: `close` cannot wait, so new requests do.
    if (this.saves.isBehind) await waitAtMost(this.#prefetchMs / 2, this.saves.caughtUp());
    if (reads.isOpen && reads.claimTrial())
      await waitAtMost(Math.min(PROBE_SHARE * this.#link.timeoutMs, this.#prefetchMs / 4), this.#probe());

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
    const records = new Records(this.#link);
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
    this.#link.reads.report(!records.failed);
  }

  /** Asks a store that was down about one record. It goes on in the background if the answer is slow. */
  async #probe(): Promise<void> {
    const { reads, writes } = this.#link;
    const records = new Records(this.#link, { holdsProcess: false });
    await records.get(this.#format.rootOf('').toString('hex'), () => true);
    reads.report(!records.failed);
    if (!records.failed) writes.report(true);
  }
}
