import { mapConcurrently } from './concurrency.js';
import type { StoreConnection } from './connection.js';
import type { KnownRecord } from './known-records.js';
import type { Records } from './records.js';

const CALLS_AT_ONCE = 16;
/** A save assumes that the records it saw earlier are still in the store, and checks only this many of them. */
const SPOT_CHECKS = 32;
/**
 * It also checks a record if this share of the store's size has been written since its last check. A check
 * counts as a use, so the store does not evict that record next.
 */
const STALE_SHARE = 0.25;

/** Whether the payload `found` in the store now is as good as the one that was `known` earlier. */
type IsStillValid = (found: Uint8Array, known: Uint8Array) => boolean;

const isSame: IsStillValid = (found, known) => Buffer.compare(found, known) === 0;

/**
 * `'whole'`: the store has all of the path. `'lost'`: it lacks a part. `'stale'`: a record that was assumed to
 * be there has gone, and a second attempt can write it again.
 */
export type Outcome = 'whole' | 'lost' | 'stale';

interface Dependency {
  key: string;
  /** The lower the rank, the more of the path is useless without this record. The first edge has rank 0. */
  rank: number;
  isStillValid: IsStillValid;
  /** Set if the record was seen before this save began, so that the store was not asked about it. */
  trusted: KnownRecord | undefined;
}

/**
 * The records that must be in the store for one saved path to be restored.
 *
 * Asking about all of them would make each turn of a conversation cost as much as the whole of it. So records
 * that were seen earlier are trusted, and `confirm` checks a sample. A store evicts its least recently used
 * records, so the sample is those that were seen longest ago.
 */
export class Dependencies {
  readonly #connection: StoreConnection;
  readonly #records: Records;
  readonly #all = new Map<string, Dependency>();
  readonly #startOrder: number;
  #sawLoss = false;

  constructor(connection: StoreConnection, records: Records) {
    this.#connection = connection;
    this.#records = records;
    this.#startOrder = connection.known.order;
  }

  /** What is known of a record, without asking the store. */
  recall(key: string): KnownRecord | undefined {
    const known = this.#connection.known.get(key);
    if (known !== 'lost') return known;
    this.#sawLoss = true;
    this.#connection.known.forget(key);
    return undefined;
  }

  add(key: string, rank: number, isStillValid = isSame): void {
    const known = this.recall(key);
    const trusted = known && known.order < this.#startOrder ? known : undefined;
    this.#all.set(key, { key, rank, isStillValid, trusted });
  }

  /**
   * Checks the new records and a sample of the trusted ones. A check counts as a use, so the path's start is
   * checked last, to be evicted last. If one record is missing, others may be too, so all stop being trusted.
   */
  async confirm(): Promise<Outcome> {
    const all = [...this.#all.values()];
    const chosen = [...all.filter(({ trusted }) => !trusted), ...this.#dueForCheck(all)];
    const found = await mapConcurrently(
      chosen.sort((a, b) => b.rank - a.rank),
      CALLS_AT_ONCE,
      (dependency) => this.#isThere(dependency),
    );
    if (this.#records.ended) return 'lost';
    const isWhole = found.every(Boolean);
    const trusted = all.filter((dependency) => dependency.trusted);
    if (trusted.length === 0) return isWhole ? 'whole' : 'lost';
    if (isWhole && !this.#sawLoss) return 'whole';
    for (const { key } of trusted) this.#connection.known.forget(key);
    return 'stale';
  }

  #dueForCheck(all: Dependency[]): Dependency[] {
    const { stats, store } = this.#connection;
    const staleBefore = stats.savedBytes - STALE_SHARE * (store.maxBytes ?? Number.POSITIVE_INFINITY);
    return all
      .flatMap(({ trusted, ...rest }) => (trusted ? [{ ...rest, trusted }] : []))
      .sort((a, b) => a.trusted.order - b.trusted.order)
      .filter(({ rank, trusted }, i) => i < SPOT_CHECKS || rank === 0 || trusted.savedBytes < staleBefore);
  }

  async #isThere({ key, isStillValid, trusted }: Dependency): Promise<boolean> {
    const expected = trusted?.payload;
    if (expected === undefined) return this.#records.has(key);
    // That it exists is not enough: another writer may have replaced an edge, or a chunk's checkpoint bits.
    const payload = await this.#records.get(key, () => true);
    return payload !== undefined && isStillValid(payload, expected);
  }
}
