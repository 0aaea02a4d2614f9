import type { CacheHandle, NativeLayer, NativePrompt } from '../../binding.js';
import { addon } from '../addon.js';
import * as check from '../checks.js';
import { Format } from './format.js';
import { type Link, Records } from './records.js';
import { restore } from './restore.js';
import { lengthThatFits, Saver } from './save.js';
import { type Store, type StoreFault, type StoreStats, toStore } from './store.js';
import { StoredPath } from './stored-path.js';

// A waiting save holds only its tokens' keys.
const MOST_QUEUED = 64;
// Of a store's size, for one sequence.
const LARGEST_SHARE = 0.75;

interface TierOptions {
  store: Store;
  timeoutMs: number;
  modelId: string;
}

interface Save {
  scope: string;
  keys: BigUint64Array;
  done: Promise<void>;
  finish(): void;
}

export function toTierOptions(given: {
  store?: unknown;
  storeTimeoutMs?: unknown;
  modelId?: unknown;
}): TierOptions | undefined {
  const { store, storeTimeoutMs = 2000, modelId } = given;
  const timeoutMs = check.integer('storeTimeoutMs', storeTimeoutMs, 1);
  if (store === undefined) return undefined;
  const checked = toStore(store);
  if (typeof modelId !== 'string' || modelId === '') {
    throw check.wrongType('modelId', 'a string that names the weights when there is a store', modelId);
  }
  return { store: checked, timeoutMs, modelId };
}

/** A cache's store: the queue of sequences to write behind, and the way back. */
export class Tier {
  readonly #cache: CacheHandle;
  readonly #format: Format;
  readonly #link: Link;
  readonly #waiting: Save[] = [];
  #running: Save | undefined;

  constructor(
    cache: CacheHandle,
    layers: readonly NativeLayer[],
    options: TierOptions,
    publish: Link['report'],
  ) {
    this.#cache = cache;
    this.#format = new Format(options.modelId, layers, addon.groups(cache));
    const stats = {
      savedBytes: 0,
      loadedBytes: 0,
      restoredTokens: 0,
      damaged: 0,
      failures: 0,
      timeouts: 0,
      dropped: 0,
      queued: 0,
    };
    const report = (fault: StoreFault, error: unknown): void => {
      stats[fault]++;
      publish(fault, error);
    };
    this.#link = { ...options, stats, report };
  }

  stats(): StoreStats {
    return { ...this.#link.stats, queued: this.#waiting.length + (this.#running === undefined ? 0 : 1) };
  }

  save(scope: string, keys: BigUint64Array): void {
    if (keys.length === 0) return;
    let finish = (): void => {};
    const done = new Promise<void>((resolve) => {
      finish = resolve;
    });
    this.#waiting.push({ scope, keys, done, finish });
    if (this.#waiting.length > MOST_QUEUED) this.#drop(1, 'the queue of writes is full');
    if (this.#running === undefined) void this.#work();
  }

  async flush(): Promise<void> {
    await Promise.all([this.#running?.done, ...this.#waiting.map(({ done }) => done)]);
  }

  async prefetch(prompt: NativePrompt): Promise<number> {
    const before = addon.resumable(this.#cache, prompt);
    if (before >= prompt.tokens.length - 1) return 0;
    await restore(
      this.#cache,
      prompt,
      this.#pathOf(prompt.scope, addon.promptKeys(this.#cache, prompt)),
      before,
    );
    const restored = Math.max(0, addon.resumable(this.#cache, prompt) - before);
    this.#link.stats.restoredTokens += restored;
    return restored;
  }

  #pathOf(scope: string, keys: BigUint64Array): StoredPath {
    return new StoredPath(this.#format, new Records(this.#link), scope, keys);
  }

  #drop(count: number, reason: string): void {
    for (const { finish } of this.#waiting.splice(0, count)) {
      this.#link.report('dropped', new Error(`a sequence was not saved: ${reason}`));
      finish();
    }
  }

  async #work(): Promise<void> {
    for (
      this.#running = this.#waiting.shift();
      this.#running !== undefined;
      this.#running = this.#waiting.shift()
    ) {
      const { scope, keys, finish } = this.#running;
      try {
        const room = LARGEST_SHARE * (this.#link.store.maxBytes ?? Number.POSITIVE_INFINITY);
        const transfer = addon.startTransfer(this.#cache, scope, keys);
        const length = lengthThatFits(this.#format, keys.length, addon.checkpoints(transfer), room);
        const path = this.#pathOf(scope, keys.subarray(0, length));
        await new Saver(path, transfer, room).run();
        // Each would otherwise wait for its own timeout.
        if (path.records.failed) this.#drop(MOST_QUEUED, 'the store has just failed');
      } catch (error) {
        this.#link.report('dropped', error);
      }
      finish();
    }
  }
}
