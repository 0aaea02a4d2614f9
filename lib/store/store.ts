import * as check from '../checks.js';

/**
 * Where a cache keeps records. A key is 64 hexadecimal digits. A store may lose any record at any time, and a
 * call may reject or hang: the cache checks what it reads, and takes all of those as a miss.
 */
export interface Store {
  get(key: string): Promise<Uint8Array | undefined>;
  /** Replaces the record whole, or not at all. */
  set(key: string, record: Uint8Array): Promise<void>;
  /** Counts as a use of the record. */
  has(key: string): Promise<boolean>;
  delete(key: string): Promise<void>;
  /**
   * The store's capacity. If it is given, a long sequence is cut short, so that its end does not evict its
   * start.
   */
  readonly maxBytes?: number;
}

export interface StoreStats {
  savedBytes: number;
  /** Read back and found whole. */
  loadedBytes: number;
  /** The sum of what `prefetch` resolved to. */
  restoredTokens: number;
  /** Records that failed their check. */
  damaged: number;
  /** Calls that the store rejected. */
  failures: number;
  /** Calls that took longer than `storeTimeoutMs`, and prefetches that took longer than `prefetchTimeoutMs`. */
  timeouts: number;
  /** Closed sequences that were not saved, since the queue was full, the store had failed or the cache closed. */
  dropped: number;
  /** Closed sequences that were saved only in part: the store failed or was too small, or pages were evicted first. */
  incomplete: number;
  /** Prefetches that did not ask the store, since it was down. */
  skipped: number;
  /** Closed sequences that are not saved yet. */
  queued: number;
}

export type StoreFault = 'damaged' | 'failures' | 'timeouts' | 'dropped';

export function toStore(value: unknown): Store {
  check.methods('store', value, ['get', 'set', 'has', 'delete']);
  return value as Store;
}
