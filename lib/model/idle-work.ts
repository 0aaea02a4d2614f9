// Computes the start of prompts that are expected, while no request is there.
import { KvCache, type Sequence } from '../index.js';
import type { Engine } from './engine.js';
import type { Expected, Request } from './protocol.js';

/** Passes are this short because a request that arrives must wait for the current one. */
const PASS_TOKENS = 16;

/** Whether the request is the one that was expected, or near enough to make it stale. */
function overtakes({ prompt, open }: Request, expected: Expected): boolean {
  const shared = expected.tokens.subarray(0, expected.divergesAt + 1);
  return open.scope === expected.open.scope && shared.every((token, at) => token === prompt[at]);
}

export class IdleWork {
  readonly #engine: Engine;
  readonly #most: number;
  readonly #close: (sequence: Sequence) => void;
  /** The newest, which is the likeliest to be wanted, is last and goes first. */
  #queue: Expected[] = [];
  #open: { expected: Expected; sequence: Sequence } | undefined;

  constructor(engine: Engine, most: number, close: (sequence: Sequence) => void) {
    this.#engine = engine;
    this.#most = most;
    this.#close = close;
  }

  get hasWork(): boolean {
    return this.#queue.length > 0;
  }

  add(expected: Expected, pending: readonly Request[]): void {
    if (pending.some((request) => overtakes(request, expected))) return;
    this.#queue = [...this.#queue, expected].slice(-this.#most);
  }

  arrived(request: Request): void {
    this.#queue = this.#queue.filter((expected) => !overtakes(request, expected));
  }

  clear(): void {
    this.#queue = [];
  }

  /** Closes its sequence, whose tokens stay cached, and returns whether it had one. Not during `pass`. */
  giveWay(): boolean {
    const open = this.#open;
    this.#open = undefined;
    if (open) this.#close(open.sequence);
    return open !== undefined;
  }

  /** Returns whether a pass ran. A prompt is given up if it fails, or could only evict what is worth more. */
  async pass(): Promise<boolean> {
    const expected = this.#queue.at(-1) as Expected;
    const isComputed = await this.#compute(expected).catch(() => false);
    if (isComputed && (this.#open?.sequence.length ?? 0) < expected.tokens.length) return true;
    this.#queue = this.#queue.filter((other) => other !== expected);
    this.giveWay();
    return isComputed;
  }

  async #compute(expected: Expected): Promise<boolean> {
    const { cache } = this.#engine;
    if (this.#open?.expected !== expected) {
      this.giveWay();
      this.#open = { expected, sequence: KvCache.openGuess(cache, expected.tokens, expected.open) };
    }
    const { sequence } = this.#open;
    // A conversation that has been evicted is not worth computing again on a guess.
    if (sequence.reuse.matched < expected.divergesAt) return false;
    const row = { sequence, tokens: sequence.nextChunk(PASS_TOKENS) };
    if (!KvCache.makeSpareRoom(cache, row)) return false;
    await this.#engine.run([{ ...row, wantsLogits: false }], () => false);
    return true;
  }
}
