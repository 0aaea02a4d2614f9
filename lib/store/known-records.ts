// Enough for about two million tokens in chunks of 256.
const MOST_BYTES = 2 ** 25;
const ENTRY_BYTES = 256;
// Segments and checkpoint bits are no larger. A save needs what they say, and of the rest only that they exist.
const MOST_PAYLOAD_BYTES = 2048;

export interface KnownRecord {
  /** Grows with each sighting of any record. */
  readonly order: number;
  /** The bytes that had been saved by then. */
  readonly savedBytes: number;
  readonly payload: Uint8Array | undefined;
}

const sizeOf = (entry: KnownRecord | 'lost'): number =>
  ENTRY_BYTES + (entry === 'lost' ? 0 : (entry.payload?.length ?? 0));

/** The records that were last seen in the store, so that a save need not ask about them all again. */
export class KnownRecords {
  /** In order of sighting. */
  readonly #entries = new Map<string, KnownRecord | 'lost'>();
  #bytes = 0;
  #order = 0;

  get order(): number {
    return this.#order;
  }

  /** `'lost'` for a record that was known, and has since been found missing. */
  get(key: string): KnownRecord | 'lost' | undefined {
    return this.#entries.get(key);
  }

  /** Without a `payload`, the one that is known stays. */
  seen(key: string, savedBytes: number, payload?: Uint8Array): void {
    const before = this.#entries.get(key);
    let kept = before === 'lost' ? undefined : before?.payload;
    // A copy, since a small Buffer would keep its whole pool alive.
    if (payload) kept = payload.length <= MOST_PAYLOAD_BYTES ? new Uint8Array(payload) : undefined;
    this.#put(key, { order: this.#order++, savedBytes, payload: kept });
  }

  missed(key: string): void {
    if (this.#entries.has(key)) this.#put(key, 'lost');
  }

  forget(key: string): void {
    const entry = this.#entries.get(key);
    if (entry !== undefined) this.#bytes -= sizeOf(entry);
    this.#entries.delete(key);
  }

  #put(key: string, entry: KnownRecord | 'lost'): void {
    this.forget(key);
    this.#entries.set(key, entry);
    this.#bytes += sizeOf(entry);
    if (this.#bytes <= MOST_BYTES) return;
    // Many at a time, since a Map is slow to find its first key after many deletions.
    for (const oldest of this.#entries.keys()) {
      if (this.#bytes <= 0.95 * MOST_BYTES) return;
      this.forget(oldest);
    }
  }
}
