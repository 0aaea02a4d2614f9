import * as check from '../checks.js';
import { type Store, toStore } from './store.js';

export interface StoreOptions {
  /** Closed sequences are saved here in the background, and `prefetch` reads them back. See `pagewise/store`. */
  store?: Store;
  /** How long one call to the store may take. Default 2000. */
  storeTimeoutMs?: number;
  /** How long a whole `prefetch` may take. Default 5 times `storeTimeoutMs`. */
  prefetchTimeoutMs?: number;
  /** How long a store that is down is skipped before it is tried again. Default 2000. */
  storeRetryMs?: number;
}

export const STORE_FIELDS = ['store', 'storeTimeoutMs', 'prefetchTimeoutMs', 'storeRetryMs'] as const;

export interface TierOptions extends Required<StoreOptions> {
  modelId: string;
}

export interface FlushOptions {
  /** Rejects with `NOT_SAVED` if a sequence was not saved whole since the last strict flush. */
  strict?: boolean;
}

export function toTierOptions(given: { [Field in keyof TierOptions]?: unknown }): TierOptions | undefined {
  const { store, storeTimeoutMs = 2000, storeRetryMs = 2000, modelId } = given;
  const callMs = check.integer('storeTimeoutMs', storeTimeoutMs, 1);
  const { prefetchTimeoutMs = Math.min(5 * callMs, check.MAX_INT32) } = given;
  const times = {
    storeTimeoutMs: callMs,
    prefetchTimeoutMs: check.integer('prefetchTimeoutMs', prefetchTimeoutMs, 1),
    storeRetryMs: check.integer('storeRetryMs', storeRetryMs, 0),
  };
  if (store === undefined) return undefined;
  const checked = toStore(store);
  if (typeof modelId !== 'string' || modelId === '') {
    throw check.wrongType('modelId', 'a string that names the weights when there is a store', modelId);
  }
  return { store: checked, modelId, ...times };
}

export function toFlushOptions(options: unknown): Required<FlushOptions> {
  const { strict = false } = check.fields('options', options, ['strict']);
  return { strict: check.boolean('strict', strict) };
}
