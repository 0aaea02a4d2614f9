import type { StepHandle } from '../binding.js';
import { addon } from './addon.js';
import * as check from './checks.js';
import { attentionAt } from './layers.js';
import { computeInto } from './output.js';
import type { Owner } from './sequence.js';

/** Tensors hold the rows' tokens one after another. */
export interface StoreInput {
  /** `[tokens, kvHeads, keyDim]`, already rotated. */
  k: Float32Array;
  /** `[tokens, kvHeads, valueDim]`. Left out with `valueInKey`. */
  v?: Float32Array;
}

/** A layer that shares KV takes neither `k` nor `v`. */
export interface AttendInput extends Partial<StoreInput> {
  /** `[tokens, queryHeads, keyDim]`, already rotated. */
  q: Float32Array;
  /** `[tokens, queryHeads, valueDim]`, to fill in place of a new array. */
  out?: Float32Array;
}

/** Read `previous` and write all of `next`. Both are detached when the step ends. */
export interface RecurrentState {
  previous: Uint8Array;
  next: Uint8Array;
}

const STORE_FIELDS = ['k', 'v'] as const;
const ATTEND_FIELDS = ['q', ...STORE_FIELDS, 'out'] as const;

function toTensors(input: AttendInput) {
  const { q, k, v, out } = check.fields('input', input, ATTEND_FIELDS);
  return {
    q: check.floats('q', q),
    k: check.optionalFloats('k', k),
    v: check.optionalFloats('v', v),
    out: check.optionalFloats('out', out),
  };
}

/** New tokens for some sequences, on their way through the layers. `KvCache.begin` makes one. */
export class Step implements Disposable {
  readonly #handle: StepHandle;
  readonly #owner: Owner;
  readonly #tokens: number;

  /** @internal */
  constructor(handle: StepHandle, owner: Owner, tokens: number) {
    this.#handle = handle;
    this.#owner = owner;
    this.#tokens = tokens;
  }

  /** Stores `k` and `v`, then attends off the event loop. The inputs are free again as soon as it returns. */
  async attend(layer: number, input: AttendInput): Promise<Float32Array> {
    const outLength = this.#outLength(layer);
    const { q, k, v, out } = toTensors(input);
    return computeInto(out, outLength, (result) => addon.attend(this.#handle, layer, q, k, v, result));
  }

  /** The same as `attend`, but blocks, and copies nothing. */
  attendSync(layer: number, input: AttendInput): Float32Array {
    const outLength = this.#outLength(layer);
    const { q, k, v, out = new Float32Array(outLength) } = toTensors(input);
    addon.attendSync(this.#handle, layer, q, k, v, out);
    return out;
  }

  /** Stores without attending. */
  store(layer: number, input: StoreInput): void {
    const { k, v } = check.fields('input', input, STORE_FIELDS);
    addon.store(
      this.#handle,
      check.integer('layer', layer, 0),
      check.floats('k', k),
      check.optionalFloats('v', v),
    );
  }

  /** A recurrent layer's state for one row of the step. */
  state(layer: number, row: number): RecurrentState {
    const buffers = addon.state(this.#handle, check.integer('layer', layer, 0), check.integer('row', row, 0));
    return { previous: new Uint8Array(buffers.previous), next: new Uint8Array(buffers.next) };
  }

  /** Adds the tokens to their sequences. `keep` says for each row how many of them stay. */
  commit(options: { keep?: ArrayLike<number> } = {}): void {
    const { keep } = check.fields('options', options, ['keep']);
    addon.commit(this.#handle, keep === undefined ? undefined : check.integers('keep', keep));
  }

  /** Leaves each sequence as it was. Pending calls reject with `ABORTED`. Harmless once the step has ended. */
  abort(): void {
    addon.abort(this.#handle);
  }

  [Symbol.dispose](): void {
    this.abort();
  }

  // For a layer that does not attend it is 0, and the addon says what is wrong.
  #outLength(layer: number): number {
    const found = attentionAt(this.#owner.layers, check.integer('layer', layer, 0));
    return found === undefined ? 0 : this.#tokens * found.queryHeads * found.valueDim;
  }
}
