import type { StepHandle } from '../binding.js';
import { addon } from './addon.js';
import * as check from './checks.js';
import { attentionAt } from './layers.js';
import type { Owner } from './sequence.js';
import {
  ATTEND_FIELDS,
  type AttendInput,
  computeInto,
  STORE_FIELDS,
  type StoreInput,
  toStored,
  toTensors,
} from './tensors.js';

/** Read `previous` and write all of `next`. Both are detached when the step ends. */
export interface RecurrentState {
  previous: Uint8Array;
  next: Uint8Array;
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
    const { stored, queried, ...outs } = toTensors(check.fields('input', input, ATTEND_FIELDS));
    return computeInto(outs, outLength, (...outputs) =>
      addon.attend(this.#handle, layer, ...stored, ...queried, ...outputs),
    );
  }

  /** The same as `attend`, but blocks, and copies nothing. */
  attendSync(layer: number, input: AttendInput): Float32Array {
    const outLength = this.#outLength(layer);
    const {
      stored,
      queried,
      out = new Float32Array(outLength),
      selectedOut,
    } = toTensors(check.fields('input', input, ATTEND_FIELDS));
    addon.attendSync(this.#handle, layer, ...stored, ...queried, out, selectedOut);
    return out;
  }

  /** Stores without attending. */
  store(layer: number, input: StoreInput): void {
    const stored = toStored(check.fields('input', input, STORE_FIELDS));
    addon.store(this.#handle, check.integer('layer', layer, 0), ...stored);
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
