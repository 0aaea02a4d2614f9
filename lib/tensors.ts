// The tensors of one call. Each holds the tokens of the call's rows one after another.
import { types } from 'node:util';
import type { NativeAttentionLayer, NativeTensor, Tensors, Written } from '../binding.js';
import * as check from './checks.js';
import { blankLike, copyTokens, elementsOf, type Tensor, tokenStrideOf, toTensor } from './tensor-view.js';

export interface StoreInput<In extends Tensor = Float32Array> {
  /** `[tokens, kvHeads, keyDim]`, already rotated. */
  k: In;
  /** `[tokens, kvHeads, valueDim]`. Left out with `valueInKey`. */
  v?: In;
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
export interface AttendInput<In extends Tensor = Float32Array, Out extends Tensor = Float32Array>
  extends Partial<StoreInput<In>> {
  /** `[tokens, queryHeads, keyDim]`, already rotated. */
  q: In;
  /** For a sparse layer: `[tokens, width]` of distinct positions at or before the token, padded with -1. */
  selected?: Int32Array;
  index?: IndexInput;
  /** `[tokens, queryHeads, valueDim]`, to fill in place of a new array. */
  out?: Out;
  /**
   * `[tokens, width]`, to fill with an indexer's selection, ascending and padded with -1. The width is `topK`,
   * or `(topBlocks + 1) * blockSize - 1`.
   */
  selectedOut?: Int32Array;
  /**
   * For each row of the step, how many of its last tokens attend; by default all. `k`, `v` and `index.k` still
   * hold every token, and the other tensors only those that attend.
   */
  lastTokens?: ArrayLike<number>;
}

export const KV_FIELDS = ['k', 'v', 'index'] as const;
export const TENSOR_FIELDS = ['q', ...KV_FIELDS, 'selected', 'out', 'selectedOut'] as const;
export const ATTEND_FIELDS = [...TENSOR_FIELDS, 'lastTokens'] as const;

type Given = { readonly [Name in (typeof ATTEND_FIELDS)[number]]?: unknown };
type Shape = Pick<NativeAttentionLayer, 'queryHeads' | 'keyDim' | 'valueDim'>;

function indexOf({ index }: Given): { q?: unknown; k?: unknown; weights?: unknown } {
  return index === undefined ? {} : check.fields('index', index, ['q', 'k', 'weights']);
}

/** Another thread could change shared values after they are checked, and a wrong one would stay in the cache. */
function unshared(tensor: NativeTensor): NativeTensor {
  if (!types.isSharedArrayBuffer(elementsOf(tensor).buffer)) return tensor;
  const copy = blankLike(tensor);
  elementsOf(copy).set(elementsOf(tensor));
  return copy;
}

function toKept(name: string, value: unknown): NativeTensor | undefined {
  return value === undefined ? value : unshared(toTensor(name, value));
}

export function toKvTensors(given: Given): Written {
  const indexK = check.optionalFloats('index.k', indexOf(given).k);
  return [toKept('k', given.k), toKept('v', given.v), indexK && (unshared(indexK) as Float32Array)];
}

const OUT_AT = 8;
const SELECTED_OUT_AT = 9;

/**
 * The addon's arguments, with a new `out` if none is given. It spreads no array, which is slow until V8 has
 * optimised the call.
 */
function toTensors(given: Given, layer: Shape | undefined): Tensors {
  const { out, lastTokens } = given;
  const index = indexOf(given);
  const q = toTensor('q', given.q);
  const kv = toKvTensors(given);
  return [
    kv[0],
    kv[1],
    kv[2],
    q,
    check.optionalInts('selected', given.selected),
    check.optionalFloats('index.q', index.q),
    check.optionalFloats('index.weights', index.weights),
    lastTokens === undefined ? lastTokens : check.integers('lastTokens', lastTokens),
    out === undefined ? newOutput(q, layer) : toTensor('out', out),
    check.optionalInts('selectedOut', given.selectedOut),
  ];
}

/** Sized from q's length, so that a wrong shape cannot ask for more than a few times the memory that q has. */
function newOutput(q: NativeTensor, layer: Shape | undefined): Float32Array {
  // The addon is about to refuse such a layer, with a better message than could be given here.
  if (layer === undefined || layer.keyDim < 8 || layer.valueDim > check.MAX_HEAD_DIM)
    return new Float32Array(0);
  const { length } = elementsOf(q);
  const vectors = Math.floor(length / layer.keyDim);
  const stride = tokenStrideOf(q);
  const held = stride === 0 ? vectors : Math.min(vectors, Math.ceil(length / stride) * layer.queryHeads);
  return new Float32Array(held * layer.valueDim);
}

/** Runs the work, and returns the caller's `out` or else a new array. */
export function computeSync<Out extends Tensor>(
  given: Given,
  layer: Shape | undefined,
  work: (tensors: Tensors) => void,
): Out {
  const tensors = toTensors(given, layer);
  work(tensors);
  return (given.out ?? tensors[OUT_AT]) as Out;
}

function checkLength(name: string, before: { length: number }, now: { length: number }): void {
  if (now.length === before.length) return;
  throw new RangeError(
    `${name} must keep its length, ${before.length}, until the call ends, got ${now.length}`,
  );
}

/**
 * As `computeSync`, but the work writes to private outputs, since the caller could transfer or shrink its own
 * while other threads write. They are copied to the caller's at the end.
 */
export async function computeAsync<Out extends Tensor>(
  given: Given,
  layer: Shape | undefined,
  work: (tensors: Tensors) => Promise<void>,
): Promise<Out> {
  const tensors = toTensors(given, layer);
  const { [OUT_AT]: out, [SELECTED_OUT_AT]: selectedOut } = tensors;
  const returned = (given.out ?? out) as Out;
  const result = given.out === undefined ? out : blankLike(out);
  const selection = selectedOut && new Int32Array(selectedOut.length);
  tensors[OUT_AT] = result;
  tensors[SELECTED_OUT_AT] = selection;
  await work(tensors);
  if (result !== out && layer) {
    checkLength('out', elementsOf(result), elementsOf(out));
    copyTokens(result, out, layer.queryHeads * layer.valueDim);
  }
  if (selectedOut && selection) {
    checkLength('selectedOut', selection, selectedOut);
    selectedOut.set(selection);
  }
  return returned;
}
