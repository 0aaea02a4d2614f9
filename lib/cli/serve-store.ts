// The server's store. It must work at the start, and the log says when it fails later, and when that is over.
import { randomBytes } from 'node:crypto';
import { Valkey } from 'iovalkey';
import { DiskStore, type Store, ValkeyStore } from '../store/index.js';

export interface StoreFlags {
  storeDir?: string;
  storeMib: number;
  storeUrl?: string;
}

/** A nearly full disk takes some small records, so one of those ends a fault only after this long. */
const CALM_MS = 30_000;
const PROBE_MS = 10_000;

/** Calls `warn` once when writes begin to fail, and once when they work again. */
export function warningOfFaults(store: Store, warn: (message: string) => void): Store {
  let fault: { bytes: number; at: number } | undefined;
  return {
    maxBytes: store.maxBytes,
    get: (key) => store.get(key),
    has: (key) => store.has(key),
    delete: (key) => store.delete(key),
    async set(key, record) {
      const startedAt = performance.now();
      try {
        await store.set(key, record);
      } catch (error) {
        if (!fault)
          warn(`the store cannot be written, so new prompts are not kept: ${(error as Error).message}`);
        fault = { bytes: Math.max(record.length, fault?.bytes ?? 0), at: performance.now() };
        throw error;
      }
      // A write that began before the last failure says nothing of now.
      if (!fault || startedAt < fault.at) return;
      if (record.length < fault.bytes && startedAt < fault.at + CALM_MS) return;
      fault = undefined;
      warn('the store can be written again');
    },
  };
}

async function probe(store: Store, name: string, ready?: Promise<void>): Promise<Store> {
  const key = randomBytes(32).toString('hex');
  try {
    await ready;
    await store.set(key, Buffer.from(key));
    await store.delete(key);
  } catch (cause) {
    throw new Error(`${name} cannot be written: ${(cause as Error).message}`, { cause });
  }
  return store;
}

/** `close` is for when the model and the server have closed. */
export async function openStore(flags: StoreFlags): Promise<{ store?: Store; close(): void }> {
  const { storeDir: path, storeUrl: url } = flags;
  if (path !== undefined) {
    const store = new DiskStore(path, { maxBytes: flags.storeMib * 2 ** 20 });
    return { store: await probe(store, `--store-dir ${JSON.stringify(path)}`), close: () => {} };
  }
  if (url === undefined) return { close: () => {} };
  // With no offline queue, commands fail at once while Valkey is unreachable.
  const client = new Valkey(url, { enableOfflineQueue: false, commandTimeout: PROBE_MS });
  const ready = new Promise<void>((resolve, reject) => client.once('ready', resolve).on('error', reject));
  const close = () => client.disconnect();
  try {
    // The URL may hold a password.
    return { store: await probe(new ValkeyStore(client), `--store-url ${new URL(url).host}`, ready), close };
  } catch (error) {
    close();
    throw error;
  }
}
