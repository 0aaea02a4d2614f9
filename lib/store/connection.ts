import { setImmediate } from 'node:timers/promises';
import { Breaker } from './breaker.js';
import { KeyedMutex, Semaphore } from './concurrency.js';
import { KnownRecords } from './known-records.js';
import type { TierOptions } from './options.js';
import type { Store, StoreFault, StoreStats } from './store.js';

// At most 16 small records, or 16 MiB of large ones, are copied out of the cache and not yet written.
const WRITE_BUFFER_BYTES = 2 ** 24;
const MIN_WRITE_BYTES = 2 ** 20;

export type Publish = (fault: StoreFault, error: unknown) => void;

/**
 * The state that all of one cache's saves and prefetches share: the store, its health, and what it is known to
 * hold.
 */
export class StoreConnection {
  readonly store: Store;
  readonly timeoutMs: number;
  readonly stats: Omit<StoreStats, 'queued'> = {
    savedBytes: 0,
    loadedBytes: 0,
    restoredTokens: 0,
    damaged: 0,
    failures: 0,
    timeouts: 0,
    dropped: 0,
    incomplete: 0,
    skipped: 0,
  };
  readonly known = new KnownRecords();
  /** By key, for the records that a save reads and then replaces. */
  readonly locks = new KeyedMutex();
  // Reads and writes have separate breakers, since a store that is full or read-only can still be read.
  readonly reads: Breaker;
  readonly writes: Breaker;
  readonly #publish: Publish;
  readonly #writeBuffer = new Semaphore(WRITE_BUFFER_BYTES);
  #nextIteration: Promise<void> | undefined;
  #lastWriteStart: Promise<void> = Promise.resolve();
  #hasAnswered = false;
  #faultsInARow = 0;

  constructor(
    { store, storeTimeoutMs, storeRetryMs }: Pick<TierOptions, 'store' | 'storeTimeoutMs' | 'storeRetryMs'>,
    publish: Publish,
  ) {
    this.store = store;
    this.timeoutMs = storeTimeoutMs;
    this.reads = new Breaker(storeRetryMs);
    this.writes = new Breaker(storeRetryMs);
    this.#publish = publish;
  }

  /** Failures and timeouts since the store last answered. */
  get faultsInARow(): number {
    return this.#faultsInARow;
  }

  /** Whether there is reason to think that a save will succeed. */
  get isHealthy(): boolean {
    return this.#hasAnswered && this.#faultsInARow === 0 && !this.writes.isOpen;
  }

  answered(): void {
    this.#hasAnswered = true;
    this.#faultsInARow = 0;
  }

  report(fault: StoreFault, error: unknown): void {
    if (fault === 'failures' || fault === 'timeouts') this.#faultsInARow++;
    this.stats[fault]++;
    this.#publish(fault, error);
  }

  /** Every read waits for this first. Otherwise a store that answers at once would starve the event loop. */
  nextIteration(): Promise<void> {
    this.#nextIteration ??= setImmediate().then(() => {
      this.#nextIteration = undefined;
    });
    return this.#nextIteration;
  }

  /**
   * Runs `write` once the write buffer has room for its record. Copying a record out of the cache blocks the
   * event loop, so each write starts in a separate iteration of it.
   */
  buffered<Result>(bytes: number, write: () => Promise<Result>): Promise<Result> {
    return this.#writeBuffer.run(Math.max(bytes, MIN_WRITE_BYTES), async () => {
      this.#lastWriteStart = this.#lastWriteStart.then(() => setImmediate());
      await this.#lastWriteStart;
      return write();
    });
  }
}
