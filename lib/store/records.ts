import { setImmediate } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import type { Store, StoreFault, StoreStats } from './store.js';

const MAGIC = Buffer.from('pwk1').readUInt32LE();
const HEADER_BYTES = 8;

export interface Link {
  store: Store;
  timeoutMs: number;
  stats: StoreStats;
  report(fault: StoreFault, error: unknown): void;
}

// The key goes into the checksum, so that a whole record under the wrong key is damaged too.
function checksum(key: string, payload: Uint8Array): number {
  return crc32(payload, crc32(key));
}

/**
 * Checked records, for one save or one prefetch. No call rejects. After the store's first failure every call
 * misses at once, so a store that is down costs one timeout.
 */
export class Records {
  failed = false;
  readonly #link: Link;

  constructor(link: Link) {
    this.#link = link;
  }

  async has(key: string): Promise<boolean> {
    return (await this.#call((store) => store.has(key))) === true;
  }

  /** The payload, if it is whole and `fits` accepts its length. */
  async get(key: string, fits: (bytes: number) => boolean): Promise<Uint8Array | undefined> {
    const found: unknown = await this.#call((store) => store.get(key));
    if (found === undefined || found === null) return undefined;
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
      this.#link.stats.loadedBytes += record.length;
      return payload;
    }
    this.#link.report('damaged', new Error(`the record ${key} is damaged`));
    // A save skips the records that exist, so this one has to go before it can be mended.
    await this.#call((store) => store.delete(key));
    return undefined;
  }

  /** `fill` writes the payload, or returns false if it cannot. Resolves to whether the record was stored. */
  async set(key: string, bytes: number, fill: (payload: Uint8Array) => boolean): Promise<boolean> {
    if (this.failed) return false;
    const record = Buffer.allocUnsafe(HEADER_BYTES + bytes);
    const payload = record.subarray(HEADER_BYTES);
    if (!fill(payload)) return false;
    record.writeUInt32LE(MAGIC, 0);
    record.writeUInt32LE(checksum(key, payload), 4);
    await this.#call((store) => store.set(key, record));
    if (!this.failed) this.#link.stats.savedBytes += record.length;
    return !this.failed;
  }

  async #call<Result>(call: (store: Store) => Promise<Result>): Promise<Result | undefined> {
    // A store that answers at once would otherwise keep the event loop from turning.
    await setImmediate();
    if (this.failed) return undefined;
    const { store, timeoutMs } = this.#link;
    const late = new Error(`the store did not answer within ${timeoutMs} ms`);
    let timer: NodeJS.Timeout | undefined;
    const timeout = new Promise<never>((_, reject) => {
      // If the event loop was blocked, the answer may be waiting to be read.
      timer = setTimeout(() => setImmediate().then(() => reject(late)), timeoutMs);
    });
    try {
      return await Promise.race([call(store), timeout]);
    } catch (error) {
      if (!this.failed) this.#link.report(error === late ? 'timeouts' : 'failures', error);
      this.failed = true;
      return undefined;
    } finally {
      clearTimeout(timer);
    }
  }
}
