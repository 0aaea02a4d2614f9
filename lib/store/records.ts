import { setImmediate } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { show } from '../checks.js';
import type { StoreConnection } from './connection.js';
import type { Store } from './store.js';

const MAGIC = Buffer.from('pwk1').readUInt32LE();
const HEADER_BYTES = 8;
// A call's timeout is counted in timer ticks, not by the clock. While the event loop is blocked, as by
// `attendSync`, a store cannot make progress, and however long that lasts it counts as one tick.
const TICKS_TO_TIMEOUT = 20;

// The key goes into the checksum, so that an intact record under the wrong key fails the check too.
function checksum(key: string, payload: Uint8Array): number {
  return crc32(payload, crc32(key));
}

/**
 * Reads and writes records for one save or one prefetch, with checksums and timeouts. No call rejects. After
 * the store's first failure every call misses at once, so a store that is down costs only one timeout.
 */
export class Records {
  readonly #connection: StoreConnection;
  readonly #keepsProcessAlive: boolean;
  /** Each ends a call in progress as a miss. */
  readonly #cancels = new Set<() => void>();
  #ended = false;
  #failure: string | undefined;
  #wasAnswered = false;

  constructor(connection: StoreConnection, { keepsProcessAlive = true } = {}) {
    this.#connection = connection;
    this.#keepsProcessAlive = keepsProcessAlive;
  }

  get ended(): boolean {
    return this.#ended;
  }

  /** A store that was still answering when the deadline came is slow, but has not failed. */
  get failed(): boolean {
    return this.#failure !== undefined;
  }

  get failure(): string | undefined {
    return this.#failure;
  }

  /** Ends all calls, those in progress too. */
  expire(error: Error): void {
    if (!this.ended) {
      this.#ended = true;
      if (!this.#wasAnswered) this.#failure = error.message;
      this.#connection.report('timeouts', error);
    }
    for (const cancel of this.#cancels) cancel();
  }

  async has(key: string): Promise<boolean> {
    await this.#connection.nextIteration();
    const found = (await this.#call((store) => store.has(key))) === true;
    this.#note(key, found);
    return found;
  }

  /** The payload, if its checksum is right and `fits` accepts its length. */
  async get(key: string, fits: (bytes: number) => boolean): Promise<Uint8Array | undefined> {
    await this.#connection.nextIteration();
    const found: unknown = await this.#call((store) => store.get(key));
    const payload = found === undefined || found === null ? undefined : await this.#check(key, found, fits);
    this.#note(key, payload !== undefined, payload);
    return payload;
  }

  /** `fill` writes the payload, or returns false if it cannot. Resolves to whether the record was stored. */
  async set(key: string, bytes: number, fill: (payload: Uint8Array) => boolean): Promise<boolean> {
    if (this.ended) return false;
    return this.#connection.buffered(bytes, async () => {
      if (this.ended) return false;
      const record = Buffer.allocUnsafe(HEADER_BYTES + bytes);
      const payload = record.subarray(HEADER_BYTES);
      if (!fill(payload)) return false;
      record.writeUInt32LE(MAGIC, 0);
      record.writeUInt32LE(checksum(key, payload), 4);
      const stored = await this.#call(async (store) => {
        await store.set(key, record);
        return true;
      });
      if (!stored) return false;
      this.#connection.stats.savedBytes += record.length;
      this.#note(key, true, payload);
      return true;
    });
  }

  #note(key: string, found: boolean, payload?: Uint8Array): void {
    const { known, stats } = this.#connection;
    if (found) known.seen(key, stats.savedBytes, payload);
    else if (!this.ended) known.missed(key);
  }

  async #check(
    key: string,
    found: unknown,
    fits: (bytes: number) => boolean,
  ): Promise<Uint8Array | undefined> {
    const record = ArrayBuffer.isView(found)
      ? Buffer.from(found.buffer, found.byteOffset, found.byteLength)
      : Buffer.alloc(0);
    const payload = record.subarray(HEADER_BYTES);
    if (
      payload.length > 0 &&
      fits(payload.length) &&
      record.readUInt32LE(0) === MAGIC &&
      record.readUInt32LE(4) === checksum(key, payload)
    ) {
      this.#connection.stats.loadedBytes += record.length;
      return payload;
    }
    this.#connection.report('damaged', new Error(`the record ${key} is damaged`));
    // A save skips records that exist, so a damaged one must be deleted before it can be written again.
    await this.#call((store) => store.delete(key));
    return undefined;
  }

  async #call<Result>(call: (store: Store) => Promise<Result>): Promise<Result | undefined> {
    if (this.ended) return undefined;
    const { store, timeoutMs } = this.#connection;
    let cancel = (): void => {};
    let timer: NodeJS.Timeout | undefined;
    let isLate = false;
    const cutShort = new Promise<undefined>((resolve, reject) => {
      cancel = () => resolve(undefined);
      const tickMs = Math.ceil(timeoutMs / TICKS_TO_TIMEOUT);
      let waitedMs = 0;
      timer = setInterval(async () => {
        waitedMs += tickMs;
        if (waitedMs < timeoutMs) return;
        // Let pending I/O run first, since the answer may have arrived while the event loop was blocked.
        await setImmediate();
        isLate = true;
        reject(new Error(`the store did not answer within ${timeoutMs} ms`));
      }, tickMs);
    });
    if (!this.#keepsProcessAlive) timer?.unref();
    this.#cancels.add(cancel);
    try {
      const result = await Promise.race([(async () => call(store))(), cutShort]);
      if (!this.ended) {
        this.#wasAnswered = true;
        this.#connection.answered();
      }
      return result;
    } catch (error) {
      if (!this.ended) {
        this.#ended = true;
        this.#failure = error instanceof Error ? error.message : show(error);
        this.#connection.report(isLate ? 'timeouts' : 'failures', error);
      }
      return undefined;
    } finally {
      clearInterval(timer);
      this.#cancels.delete(cancel);
    }
  }
}
