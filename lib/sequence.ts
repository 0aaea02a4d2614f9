import type { NativeLayer, SequenceHandle } from '../binding.js';
import { addon } from './addon.js';
import * as check from './checks.js';
import { attentionAt } from './layers.js';
import type { StoreTier } from './store/tier.js';

/** More reasons may be added, so handle one that you do not know. */
export type ReuseReason =
  'hit' | 'cold' | 'evicted' | 'diverged' | 'no-checkpoint' | 'window-evicted' | 'media' | (string & {});

/** What `open` found. */
export interface Reuse {
  /** The prefix in common with cached tokens. */
  readonly matched: number;
  /** The exact prefix restored. */
  readonly reused: number;
  /** The tokens that shifting saves. */
  readonly shifted: number;
  readonly reason: ReuseReason;
  /** The layer that could not resume at `matched`. */
  readonly layer?: number;
  /** Why `shift` was not used, although it was asked for. */
  readonly shiftRefused?: string;
}

/**
 * What sequences and steps need of their cache. It also keeps the cache from being garbage-collected before
 * them.
 */
export interface CacheParts {
  readonly layers: readonly NativeLayer[];
  readonly tier: StoreTier | undefined;
}

/** Tokens, with each layer's KV or state for them. `KvCache.open` makes one. */
export class Sequence implements Disposable {
  readonly reuse: Reuse;
  readonly #handle: SequenceHandle;
  readonly #parts: CacheParts;
  readonly #scope: string;

  /** @internal */
  constructor(handle: SequenceHandle, parts: CacheParts, scope: string) {
    this.#scope = scope;
    this.#handle = handle;
    this.#parts = parts;
    this.reuse = Object.freeze(addon.reuse(handle));
  }

  /** @internal */
  static handleOf(name: string, value: unknown): SequenceHandle {
    if (typeof value === 'object' && value !== null && #handle in value) return value.#handle;
    throw check.wrongType(name, 'a Sequence', value);
  }

  /** The tokens that are committed, or were cached already. */
  get length(): number {
    return addon.length(this.#handle);
  }

  /**
   * The next prompt tokens to compute, cut short at a planned checkpoint, and empty once the prompt is done.
   * It has more than `max` only for a media span whose tokens see ahead, which cannot be split.
   */
  nextChunk(max: number): Int32Array {
    const most = check.integer('max', max, 1, Number.MAX_SAFE_INTEGER);
    return addon.nextChunk(this.#handle, Math.min(most, check.MAX_TOKENS));
  }

  /** A second sequence with the same tokens, on the same pages. */
  fork(): Sequence {
    return new Sequence(addon.fork(this.#handle), this.#parts, this.#scope);
  }

  /** Goes back to the latest length at or before `length` where every layer can resume, and returns it. */
  truncate(length: number): number {
    return addon.truncate(this.#handle, check.integer('length', length, 0));
  }

  /** Drops these tokens and moves the later ones down. What follows is approximate. */
  shift(start: number, count: number): void {
    const range = [check.integer('start', start, 0), check.integer('count', count, 0)] as const;
    this.#runThenSave(() => addon.shift(this.#handle, ...range));
  }

  /** A layer's cached keys and values for these tokens, decoded to f32. */
  read(layer: number, start = 0, end: number = this.length): { k: Float32Array; v: Float32Array } {
    const range = [check.integer('start', start, 0), check.integer('end', end, 0)] as const;
    addon.checkRead(this.#handle, check.integer('layer', layer, 0), ...range);
    const { kvHeads = 0, keyDim = 0, valueDim = 0 } = attentionAt(this.#parts.layers, layer) ?? {};
    const k = new Float32Array((end - start) * kvHeads * keyDim);
    const v = new Float32Array((end - start) * kvHeads * valueDim);
    addon.read(this.#handle, layer, start, end, k, v);
    return { k, v };
  }

  /** Aborts the sequence's step, if any. Its tokens stay cached, and are written to the store if there is one. */
  close(): void {
    this.#runThenSave(() => addon.closeSequence(this.#handle));
  }

  /**
   * Closes the sequence at once, but keeps its pages live until the store has them, so that none is evicted first.
   * Resolves when they are released. It rejects with `BUSY`, and does not close, while the sequence is in a step.
   */
  async saveAndClose(): Promise<void> {
    const { tier } = this.#parts;
    const identities = tier && addon.exactKeys(this.#handle);
    if (!tier || !identities?.length) return this.close();
    const hold = addon.fork(this.#handle);
    try {
      addon.closeSequence(this.#handle);
      const isHeld = !tier.isDown;
      const saved = tier.saves.add(this.#scope, identities, isHeld);
      if (isHeld) await saved;
    } finally {
      addon.closeSequence(hold);
    }
  }

  [Symbol.dispose](): void {
    this.close();
  }

  // Runs a close or a shift, and then queues a save of the tokens that the sequence had before it. Shifted
  // tokens are approximate, so they are never saved.
  #runThenSave(call: () => void): void {
    const { tier } = this.#parts;
    const identities = tier && addon.exactKeys(this.#handle);
    call();
    if (tier && identities?.length) void tier.saves.add(this.#scope, identities, false);
  }
}
