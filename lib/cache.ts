import { channel } from 'node:diagnostics_channel';
import type { CacheHandle, NativeExplanation, NativeRow, NativeStats } from '../binding.js';
import { addon } from './addon.js';
import * as check from './checks.js';
import { LAYOUT_FIELDS, type LayoutOptions, toLayers } from './layers.js';
import { MACHINE_FIELDS, type MachineOptions, toMachine } from './machine.js';
import {
  OPEN_FIELDS,
  type OpenOptions,
  PROMPT_FIELDS,
  type PromptOptions,
  type Tokens,
  toPrompt,
} from './prompt.js';
import { type CacheParts, type Reuse, Sequence } from './sequence.js';
import { Step } from './step.js';
import {
  type FlushOptions,
  STORE_FIELDS,
  type StoreOptions,
  toFlushOptions,
  toTierOptions,
} from './store/options.js';
import type { StoreFault, StoreStats } from './store/store.js';
import { StoreTier } from './store/tier.js';

export interface CacheOptions extends LayoutOptions, MachineOptions, StoreOptions {
  /** One hard cap on all pages and states. Memory is touched only when used. Default 1 GiB. */
  maxBytes?: number;
  /** Identifies the model's weights, so that a store never serves another model's KV. Required with `store`. */
  modelId?: string;
  /** Tokens between the checkpoints of window and recurrent layers. Default 1024. */
  checkpointInterval?: number;
}

export interface Row {
  sequence: Sequence;
  tokens: Tokens;
}

export interface CacheStats extends NativeStats {
  /** Only with a store. */
  store?: StoreStats;
}
export type LayerExplanation = NativeExplanation;

/** A prefix that is safe from eviction until the pin, or its cache, is closed. */
export interface Pin extends Disposable {
  /** How much of the prefix was cached, and is held. */
  readonly length: number;
  close(): void;
}

/** What the `pagewise:reuse` diagnostics channel gets for each `open`. */
export interface ReuseEvent extends Reuse {
  readonly cache: KvCache;
  readonly scope: string;
  readonly promptTokens: number;
}

/** What the `pagewise:store` diagnostics channel gets for each fault. */
export interface StoreEvent {
  readonly cache: KvCache;
  /** The count in `stats().store` that went up. */
  readonly fault: StoreFault;
  readonly error: unknown;
}

export const CACHE_FIELDS = [
  ...LAYOUT_FIELDS,
  ...MACHINE_FIELDS,
  'maxBytes',
  'modelId',
  'checkpointInterval',
  ...STORE_FIELDS,
] as const;

// One buffer serves every `open`, since the addon copies the prompt before it returns. A new one each time
// would cost more in page faults than the lookup does.
const promptScratch = new Int32Array(2 ** 18);

const reuseChannel = channel('pagewise:reuse');
const storeChannel = channel('pagewise:store');

function toRow(name: string, value: unknown): NativeRow {
  const { sequence, tokens } = check.fields(name, value, ['sequence', 'tokens']);
  return {
    sequence: Sequence.handleOf(`${name}.sequence`, sequence),
    tokens: check.integers(`${name}.tokens`, tokens),
  };
}

/** A paged KV cache for one model, shared by all its sequences. */
export class KvCache implements Disposable {
  readonly #handle: CacheHandle;
  readonly #parts: CacheParts & { cache: KvCache };
  // A caller may drop its reference to a pin that should last, so this keeps it from being garbage-collected.
  readonly #pins = new Set<Pin>();

  constructor(options: CacheOptions) {
    const given = check.fields('options', options, CACHE_FIELDS);
    const { maxBytes = 2 ** 30, checkpointInterval = 1024, modelId } = given;
    const layers = toLayers(given);
    if (modelId !== undefined) check.string('modelId', modelId);
    const tierOptions = toTierOptions(given);
    this.#handle = addon.createCache({
      layers,
      maxBytes: check.integer('maxBytes', maxBytes, 1, Number.MAX_SAFE_INTEGER),
      checkpointInterval: check.integer('checkpointInterval', checkpointInterval, 1),
      ...toMachine(given),
    });
    const publish = (fault: StoreFault, error: unknown): void =>
      storeChannel.publish({ cache: this, fault, error } satisfies StoreEvent);
    this.#parts = {
      layers,
      cache: this,
      tier: tierOptions && new StoreTier(this.#handle, layers, tierOptions, publish),
    };
  }

  /** A sequence at the prompt's longest resumable prefix. At least the last token is left to compute. */
  open(prompt: Tokens, options: OpenOptions = {}): Sequence {
    const checked = toPrompt(prompt, options, OPEN_FIELDS, promptScratch);
    const sequence = new Sequence(addon.open(this.#handle, checked), this.#parts, checked.scope);
    if (reuseChannel.hasSubscribers) {
      const event: ReuseEvent = {
        ...sequence.reuse,
        cache: this,
        scope: checked.scope,
        promptTokens: checked.tokens.length,
      };
      reuseChannel.publish(event);
    }
    return sequence;
  }

  /**
   * Brings back what the store has of a prompt, for an `open` with the same options. Resolves to the tokens
   * that `open` then reuses beyond those it would have. Whatever goes wrong with the store is only a miss.
   * While saves are far behind, it waits for them first.
   */
  async prefetch(prompt: Tokens, options: OpenOptions = {}): Promise<number> {
    const checked = toPrompt(prompt, options, OPEN_FIELDS);
    if (this.#parts.tier !== undefined) return this.#parts.tier.prefetch(checked);
    addon.resumable(this.#handle, checked);
    return 0;
  }

  /** Resolves when the sequences closed so far have been written to the store, or given up. */
  async flush(options: FlushOptions = {}): Promise<void> {
    const { strict } = toFlushOptions(options);
    await this.#parts.tier?.saves.flush(strict);
  }

  /** Holds as much of `prefix` as is cached now. Its bytes count as live. */
  pin(prefix: Tokens, options: PromptOptions = {}): Pin {
    const handle = addon.pin(this.#handle, toPrompt(prefix, options, PROMPT_FIELDS));
    const close = (): void => {
      addon.closeSequence(handle);
      this.#pins.delete(pin);
    };
    const pin: Pin = { length: addon.length(handle), close, [Symbol.dispose]: close };
    this.#pins.add(pin);
    return pin;
  }

  /** Whether `begin` would find room for these rows. */
  fits(rows: readonly Row[]): boolean {
    return addon.fits(this.#handle, check.list('rows', rows, toRow));
  }

  /** @internal Opens a prompt that has not come yet. It counts neither as reuse nor as a conversation's turn. */
  static openGuess(cache: KvCache, prompt: Tokens, options: OpenOptions = {}): Sequence {
    const checked = toPrompt(prompt, options, OPEN_FIELDS, promptScratch);
    return new Sequence(addon.openGuess(cache.#handle, checked), cache.#parts, checked.scope);
  }

  /** @internal Evicts nothing that is worth more than the rest of the row's prompt, and says whether the row then fits. */
  static makeSpareRoom(cache: KvCache, row: Row): boolean {
    return addon.makeSpareRoom(cache.#handle, [toRow('row', row)]);
  }

  /** For each row, whether a step has room for it beside the rows before it that fit. */
  whichFit(rows: readonly Row[]): boolean[] {
    return addon.whichFit(this.#handle, check.list('rows', rows, toRow));
  }

  /** Reserves room for the rows, or throws `CACHE_FULL` and changes nothing. */
  begin(rows: readonly Row[]): Step {
    return new Step(addon.begin(this.#handle, check.list('rows', rows, toRow)), this.#parts);
  }

  stats(): CacheStats {
    const store = this.#parts.tier?.stats();
    return { ...addon.stats(this.#handle), ...(store && { store }) };
  }

  /** For each layer, where it runs, on which kernel, and how many bytes it keeps. */
  explain(): LayerExplanation[] {
    return addon.explain(this.#handle);
  }

  /** Counts every page and reference again, and throws if the cache's own counts differ. */
  audit(): void {
    addon.audit(this.#handle);
  }

  /** Evicts everything that no open sequence, step or pin holds. */
  clear(): void {
    addon.clear(this.#handle);
  }

  /** Aborts all steps, closes all sequences and frees the memory. Await `flush` first, or unsaved sequences are lost. */
  close(): void {
    addon.closeCache(this.#handle);
    this.#pins.clear();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
