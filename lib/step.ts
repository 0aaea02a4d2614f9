import type { NativeAttentionLayer, StepHandle } from '../binding.js';
import { addon } from './addon.js';
import * as check from './checks.js';
import { attentionAt } from './layers.js';
import type { CacheParts } from './sequence.js';
import type { Tensor } from './tensor-view.js';
import {
  ATTEND_FIELDS,
  type AttendInput,
  computeAsync,
  computeSync,
  KV_FIELDS,
  type StoreInput,
  toKvTensors,
} from './tensors.js';

/** Read `previous` and write all of `next`. Both are detached when the step ends. */
export interface RecurrentState {
  previous: Uint8Array;
  next: Uint8Array;
}

// A state's buffer is a view of a cache page, and is detached when the step ends. A transferred one would
// escape that, and later show another sequence's page, so this class forbids `transfer`. Node itself keeps
// these buffers out of postMessage and structuredClone.
class StateBuffer extends ArrayBuffer {
  static override get [Symbol.species](): ArrayBufferConstructor {
    return ArrayBuffer;
  }

  transfer(): never {
    throw new TypeError(
      "a state's buffer is the cache's memory, and cannot be transferred; copy it with slice",
    );
  }

  transferToFixedLength(): never {
    this.transfer();
  }
}

const viewOf = (buffer: ArrayBuffer): Uint8Array =>
  new Uint8Array(Object.setPrototypeOf(buffer, StateBuffer.prototype));

/** New tokens for some sequences, on their way through the layers. `KvCache.begin` makes one. */
export class Step implements Disposable {
  readonly #handle: StepHandle;
  readonly #parts: CacheParts;

  /** @internal */
  constructor(handle: StepHandle, parts: CacheParts) {
    this.#handle = handle;
    this.#parts = parts;
  }

  /** @internal */
  static handleOf(step: Step): StepHandle {
    return step.#handle;
  }

  /**
   * Writes `k` and `v` to the cache, then attends off the event loop. The inputs may be reused as soon as it
   * returns.
   */
  async attend<Out extends Tensor = Float32Array>(
    layer: number,
    input: AttendInput<Tensor, Out>,
  ): Promise<NoInfer<Out>> {
    const shape = this.#shapeOf(layer);
    return computeAsync<Out>(check.fields('input', input, ATTEND_FIELDS), shape, (tensors) =>
      addon.attend(this.#handle, layer, ...tensors),
    );
  }

  /** The same as `attend`, but blocks, and copies only a `k` or `v` that is in shared memory. */
  attendSync<Out extends Tensor = Float32Array>(
    layer: number,
    input: AttendInput<Tensor, Out>,
  ): NoInfer<Out> {
    const shape = this.#shapeOf(layer);
    return computeSync<Out>(check.fields('input', input, ATTEND_FIELDS), shape, (tensors) =>
      addon.attendSync(this.#handle, layer, ...tensors),
    );
  }

  /** Writes `k` and `v` to the cache without attending. It has nothing to do with a persistent `Store`. */
  store(layer: number, input: StoreInput<Tensor>): void {
    const kv = toKvTensors(check.fields('input', input, KV_FIELDS));
    addon.writeLayer(this.#handle, check.integer('layer', layer, 0), ...kv);
  }

  /** A recurrent layer's state for one row of the step. */
  state(layer: number, row: number): RecurrentState {
    const buffers = addon.state(this.#handle, check.integer('layer', layer, 0), check.integer('row', row, 0));
    return { previous: viewOf(buffers.previous), next: viewOf(buffers.next) };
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

  #shapeOf(layer: number): NativeAttentionLayer | undefined {
    return attentionAt(this.#parts.layers, check.integer('layer', layer, 0));
  }
}
