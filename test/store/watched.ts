import { KvCache } from '../../lib/index.js';
import { MemoryStore } from './support.js';

/** Counts its calls, and runs `before` ahead of each, to delay it or make it fail. */
export class WatchedStore extends MemoryStore {
  calls = 0;
  atOnce = 0;
  before: (method: string) => unknown = () => {};

  override get = (key: string) => this.#watch('get', () => super.get(key));
  override set = (key: string, record: Uint8Array) => this.#watch('set', () => super.set(key, record));
  override has = (key: string) => this.#watch('has', () => super.has(key));

  /** Holds up the calls to `only`, or all calls, until the result is called. */
  block(only?: string) {
    let release = () => {};
    const released = new Promise<void>((resolve) => {
      release = resolve;
    });
    this.before = (method) => (method === (only ?? method) ? released : undefined);
    return release;
  }

  async #watch<Result>(method: string, call: () => Promise<Result>) {
    this.calls++;
    this.atOnce++;
    try {
      await this.before(method);
      return await call();
    } finally {
      this.atOnce--;
    }
  }
}

export const tiny = { queryHeads: 1, kvHeads: 1, keyDim: 8 };

/** A cache that stores zeros without attending, for tests that only count. */
export function cacheOn(store, layers = [tiny], options = {}) {
  const cache = new KvCache({ layers, store, modelId: 'counted', storeTimeoutMs: 60_000, ...options });
  const computed = (prompt: number[]) => {
    const sequence = cache.open(prompt);
    for (let tokens = sequence.nextChunk(512); tokens.length > 0; tokens = sequence.nextChunk(512)) {
      const step = cache.begin([{ sequence, tokens }]);
      const zeros = new Float32Array(tokens.length * tiny.keyDim);
      for (const [index, layer] of layers.entries()) {
        if ('stateBytes' in layer) step.state(index, 0);
        else step.store(index, { k: zeros, v: zeros });
      }
      step.commit();
    }
    return sequence;
  };
  return { cache, computed, stats: () => cache.stats().store };
}

/** How much of a prompt a new process would get back. */
export const restorable = (store, prompt: number[], layers = [tiny]) =>
  cacheOn(store, layers).cache.prefetch([...prompt, 0]);

export async function turnsOfTheLoop(count: number) {
  for (let i = 0; i < count; i++) await new Promise(setImmediate);
}
