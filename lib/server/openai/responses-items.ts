// No conversation is kept. But unless told `store: false`, Vercel's `ai` sends a reply's items back by their ids
// alone, so the latest items are remembered, and written to the store if there is one.
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { PagewiseError } from '../../errors.js';
import { waitAtMost } from '../../store/concurrency.js';
import { StoreConnection } from '../../store/connection.js';
import type { Store } from '../../store/index.js';
import { Records } from '../../store/records.js';
import { Failure, invalid } from '../errors.js';
import type { OutputItem } from './responses-writer.js';

/** In memory, and in what one request refers to. */
const MAX_CHARACTERS = 2 ** 23;
/** An entry's key and its place in the tables. */
const ENTRY_CHARACTERS = 100;
const TIMEOUT_MS = 10_000;
/** Bounds what waits for a store that hangs. Later items are then only in memory. */
const MAX_WRITES = 1024;
const IDS_AT_ONCE = 32;
/** A store drops what was used longest ago, so it is told this often of an item that memory serves. */
const RENEW_MS = 60_000;

interface Entry {
  json: string;
  /** When the store last heard of it. */
  storedAt: number;
}

const keyOf = (scope: string, id: string) =>
  createHash('sha256')
    .update(JSON.stringify(['pagewise item', scope, id]))
    .digest('hex');

const withoutLogprobs = (field: string, value: unknown) => (field === 'logprobs' ? undefined : value);

export class KeptItems {
  readonly #recent = new LRUCache<string, Entry>({
    maxSize: MAX_CHARACTERS,
    sizeCalculation: ({ json }) => json.length + ENTRY_CHARACTERS,
  });
  readonly #connection: StoreConnection | undefined;
  readonly #writes = new Set<Promise<unknown>>();

  constructor(store: Store | undefined) {
    this.#connection =
      store && new StoreConnection({ store, storeTimeoutMs: TIMEOUT_MS, storeRetryMs: TIMEOUT_MS }, () => {});
  }

  /** No reply waits for the store. */
  keep(scope: string, item: OutputItem): void {
    const [key, json] = [keyOf(scope, item.id), JSON.stringify(item, withoutLogprobs)];
    this.#recent.set(key, { json, storedAt: performance.now() });
    const records = this.#records();
    if (!records || this.#writes.size >= MAX_WRITES) return;
    const write = this.#write(records, key, json).finally(() => this.#writes.delete(write));
    this.#writes.add(write);
  }

  /** The items as JSON, by their ids. It gives up soon after the first that is not kept. */
  async recall(scope: string, ids: readonly string[], signal: AbortSignal): Promise<Map<string, string>> {
    const records = this.#records();
    const found = new Map<string, string>();
    const stale = new Map<string, string>();
    let characters = 0;
    const lookUp = async (id: string): Promise<boolean> => {
      const key = keyOf(scope, id);
      const entry = this.#recent.get(key) ?? (records && (await this.#read(records, key)));
      if (!entry) return false;
      if (entry.storedAt < performance.now() - RENEW_MS) {
        entry.storedAt = performance.now();
        stale.set(key, entry.json);
      }
      found.set(id, entry.json);
      characters += entry.json.length;
      return true;
    };
    for (let at = 0, hasAll = true; hasAll && at < ids.length; at += IDS_AT_ONCE) {
      if (signal.aborted) throw new PagewiseError('ABORTED', 'the request was aborted');
      hasAll = (await Promise.all(ids.slice(at, at + IDS_AT_ONCE).map(lookUp))).every(Boolean);
      if (characters > MAX_CHARACTERS)
        throw invalid('input', `refers to over ${MAX_CHARACTERS} characters of items`);
    }
    if (records?.failed)
      throw new Failure(
        503,
        'store_unavailable',
        'the store that keeps earlier items does not answer; try once more',
      );
    if (records) void this.#renew(records, stale);
    return found;
  }

  /** Resolves when the items are in the store, or have been given up. */
  async flush(): Promise<void> {
    await waitAtMost(TIMEOUT_MS, Promise.all(this.#writes));
  }

  #records(): Records | undefined {
    return this.#connection && new Records(this.#connection, { keepsProcessAlive: false });
  }

  async #read(records: Records, key: string): Promise<Entry | undefined> {
    const payload = await records.get(key, (bytes) => bytes <= 3 * MAX_CHARACTERS);
    const entry = payload && { json: new TextDecoder().decode(payload), storedAt: performance.now() };
    if (entry) this.#recent.set(key, entry);
    return entry;
  }

  #write(records: Records, key: string, json: string): Promise<boolean> {
    return records.set(key, Buffer.byteLength(json), (payload) => {
      new TextEncoder().encodeInto(json, payload);
      return true;
    });
  }

  async #renew(records: Records, items: ReadonlyMap<string, string>): Promise<void> {
    for (const [key, json] of items) if (!(await records.has(key))) await this.#write(records, key, json);
  }
}
