import { mapConcurrently } from './concurrency.js';
import type { KnownRecord } from './known-records.js';
import type { Link } from './link.js';
import type { Records } from './records.js';

const CALLS_AT_ONCE = 16;
/** Of the records that a save takes on trust, it checks this many. */
const SPOT_CHECKS = 32;
/** And any since whose last check this share of the store's size has been written, before they are trimmed. */
const STALE_SHARE = 0.25;

/** Whether a record that was `known` still serves, now that it is `found`. */
type Serves = (found: Uint8Array, known: Uint8Array) => boolean;

const isSame: Serves = (found, known) => Buffer.compare(found, known) === 0;

/** `'stale'` means that something that was taken on trust has gone, and a second attempt will mend it. */
export type Outcome = 'whole' | 'lost' | 'stale';

interface Dependency {
  key: string;
  /** The lower, the more of the path is lost with the record. The first segment's is 0. */
  rank: number;
  serves: Serves;
  /** Set if the store was not asked. */
  trusted: KnownRecord | undefined;
}

/**
 * The records that one saved path depends on. Those that the store is known to have are taken on trust, which
 * keeps a turn's cost to what is new, and a few of them are checked at the end. A store drops what was used
 * longest ago, so those are the ones to check.
 */
export class Dependencies {
  readonly #link: Link;
  readonly #records: Records;
  readonly #all = new Map<string, Dependency>();
  readonly #startOrder: number;
  #sawLoss = false;

  constructor(link: Link, records: Records) {
    this.#link = link;
    this.#records = records;
    this.#startOrder = link.known.order;
  }

  /** What is known of a record, without asking the store. */
  recall(key: string): KnownRecord | undefined {
    const known = this.#link.known.get(key);
    if (known !== 'lost') return known;
    this.#sawLoss = true;
    this.#link.known.forget(key);
    return undefined;
  }

  add(key: string, rank: number, serves = isSame): void {
    const known = this.recall(key);
    const trusted = known && known.order < this.#startOrder ? known : undefined;
    this.#all.set(key, { key, rank, serves, trusted });
  }

  /**
   * Uses the new records and some of the trusted ones, the path's start last so that it is dropped last.
   * If the store has lost one, others may have gone with it, so none is trusted again.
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
    for (const { key } of trusted) this.#link.known.forget(key);
    return 'stale';
  }

  #dueForCheck(all: Dependency[]): Dependency[] {
    const { stats, store } = this.#link;
    const staleBefore = stats.savedBytes - STALE_SHARE * (store.maxBytes ?? Number.POSITIVE_INFINITY);
    return all
      .flatMap(({ trusted, ...rest }) => (trusted ? [{ ...rest, trusted }] : []))
      .sort((a, b) => a.trusted.order - b.trusted.order)
      .filter(({ rank, trusted }, i) => i < SPOT_CHECKS || rank === 0 || trusted.savedBytes < staleBefore);
  }

  async #isThere({ key, serves, trusted }: Dependency): Promise<boolean> {
    const expected = trusted?.payload;
    if (expected === undefined) return this.#records.has(key);
    // Another writer may have replaced a segment, or checkpoint bits.
    const payload = await this.#records.get(key, () => true);
    return payload !== undefined && serves(payload, expected);
  }
}
