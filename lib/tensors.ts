// The tensors of one call. Each holds the tokens of the call's rows one after another.
import { types } from 'node:util';
import type { Outputs, Queried, Stored } from '../binding.js';
import * as check from './checks.js';

export interface StoreInput {
  /** `[tokens, kvHeads, keyDim]`, already rotated. */
  k: Float32Array;
  /** `[tokens, kvHeads, valueDim]`. Left out with `valueInKey`. */
  v?: Float32Array;
  /** For a layer with an indexer. */
  index?: Pick<IndexInput, 'k'>;
}

export interface IndexInput {
  /** `[tokens, heads, dim]`, already rotated. */
  q: Float32Array;
  /** `[tokens, dim]`: rotated for dsa, and raw for qsa. */
  k: Float32Array;
  /** `[tokens, heads]`, for dsa alone. */
  weights?: Float32Array;
}

/** A layer that shares KV takes neither `k` nor `v`. */
export interface AttendInput extends Partial<StoreInput> {
  /** `[tokens, queryHeads, keyDim]`, already rotated. */
  q: Float32Array;
  /** For a sparse layer: `[tokens, width]` of distinct positions at or before the token, padded with -1. */
  selected?: Int32Array;
  index?: IndexInput;
  /** `[tokens, queryHeads, valueDim]`, to fill in place of a new array. */
  out?: Float32Array;
  /**
   * `[tokens, width]`, to fill with an indexer's selection, ascending and padded with -1. The width is `topK`,
   * or `(topBlocks + 1) * blockSize - 1`.
   */
  selectedOut?: Int32Array;
}

export const STORE_FIELDS = ['k', 'v', 'index'] as const;
export const ATTEND_FIELDS = ['q', ...STORE_FIELDS, 'selected', 'out', 'selectedOut'] as const;

type Given = { readonly [Name in (typeof ATTEND_FIELDS)[number]]?: unknown };
type Outs = { out: Float32Array | undefined; selectedOut: Int32Array | undefined };

function indexOf({ index = {} }: Given): { q?: unknown; k?: unknown; weights?: unknown } {
  return check.fields('index', index, ['q', 'k', 'weights']);
}

/** Another thread could change shared values after they are checked, and a wrong one would stay in the cache. */
function toKeep(name: string, value: unknown): Float32Array | undefined {
  const tensor = check.optionalFloats(name, value);
  return tensor && types.isSharedArrayBuffer(tensor.buffer) ? new Float32Array(tensor) : tensor;
}

export function toStored(given: Given): Stored {
  return [toKeep('k', given.k), toKeep('v', given.v), toKeep('index.k', indexOf(given).k)];
}

/** From q's length, so that a wrong shape cannot ask for more than a few times the memory that q has. */
export function outLength([q]: Queried, layer: { keyDim: number; valueDim: number } | undefined): number {
  // The addon says what is wrong with such a layer.
  if (layer === undefined || layer.keyDim < 8 || layer.valueDim > check.MAX_HEAD_DIM) return 0;
  return Math.floor(q.length / layer.keyDim) * layer.valueDim;
}

export function toTensors(given: Given): Outs & { stored: Stored; queried: Queried } {
  const index = indexOf(given);
  return {
    queried: [
      check.floats('q', given.q),
      check.optionalInts('selected', given.selected),
      check.optionalFloats('index.q', index.q),
      check.optionalFloats('index.weights', index.weights),
    ],
    stored: toStored(given),
    out: check.optionalFloats('out', given.out),
    selectedOut: check.optionalInts('selectedOut', given.selectedOut),
  };
}

function deliver(
  name: string,
  from: Float32Array | Int32Array | undefined,
  to: Float32Array | Int32Array | undefined,
): void {
  if (from === undefined || to === undefined) return;
  if (to.length !== from.length) {
    throw new RangeError(
      `${name} must keep its length, ${from.length}, until the call ends, got ${to.length}`,
    );
  }
  to.set(from);
}

/** Runs asynchronous work on arrays that no caller can transfer or shrink meanwhile, then fills the caller's. */
export async function computeInto(
  { out, selectedOut }: Outs,
  length: number,
  work: (...outputs: Outputs) => Promise<void>,
): Promise<Float32Array> {
  const result = new Float32Array(out?.length ?? length);
  const selection = selectedOut && new Int32Array(selectedOut.length);
  await work(result, selection);
  deliver('out', result, out);
  deliver('selectedOut', selection, selectedOut);
  return out ?? result;
}
