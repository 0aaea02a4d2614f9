// Enough for about two million tokens in chunks of 256.
const MAX_BYTES = 2 ** 25;
const ENTRY_BYTES = 256;
// Edges and checkpoint bits fit in this size. A save needs their contents, but of larger records it only needs
// to know that they exist.
const MAX_PAYLOAD_BYTES = 2048;

export interface KnownRecord {
  /** When it was last seen, on a counter that goes up each time any record is seen. */
  readonly order: number;
  /** The cache's `savedBytes` at that time. */
  readonly savedBytes: number;
  readonly payload: Uint8Array | undefined;
}

const sizeOf = (entry: KnownRecord | 'lost'): number =>
  ENTRY_BYTES + (entry === 'lost' ? 0 : (entry.payload?.length ?? 0));

/** The records that were last seen in the store, so that a save need not ask about them all again. */
export class KnownRecords {
  /** The least recently seen comes first. */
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

  /** Notes that the store has the record. If no `payload` is given, the one from before is kept. */
  seen(key: string, savedBytes: number, payload?: Uint8Array): void {
    const before = this.#entries.get(key);
    let kept = before === 'lost' ? undefined : before?.payload;
    // A copy, since a small Buffer would keep its whole pool alive.
    if (payload) kept = payload.length <= MAX_PAYLOAD_BYTES ? new Uint8Array(payload) : undefined;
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
    if (this.#bytes <= MAX_BYTES) return;
    // Many at a time, since a Map is slow to find its first key after many deletions.
    for (const oldest of this.#entries.keys()) {
      if (this.#bytes <= 0.95 * MAX_BYTES) return;
      this.forget(oldest);
    }
  }
}
