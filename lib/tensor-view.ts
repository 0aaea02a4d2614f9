// q, k, v and out in the caller's own type and layout.
import { types } from 'node:util';
import type { NativeTensor } from '../binding.js';
import * as check from './checks.js';

/** `tokenStride` counts the elements from one token to the next. The last token's row may end `data`. */
export type TensorView =
  | { data: Float32Array; type: 'f32'; tokenStride?: number }
  | { data: Uint16Array; type: 'f16' | 'bf16'; tokenStride?: number };

export type Tensor = Float32Array | TensorView;

type Elements = Float32Array | Uint16Array;

export function toTensor(name: string, value: unknown): NativeTensor {
  if (types.isFloat32Array(value)) return value;
  if (typeof value !== 'object' || value === null || Symbol.iterator in value) {
    throw check.wrongType(name, 'a Float32Array or { data, type }', value);
  }
  const { data, type, tokenStride } = check.fields(name, value, ['data', 'type', 'tokenStride']);
  const checkedType = check.oneOf(`${name}.type`, type, ['f32', 'f16', 'bf16']);
  return {
    data: checkedType === 'f32' ? check.floats(`${name}.data`, data) : check.halves(`${name}.data`, data),
    type: checkedType,
    tokenStride: tokenStride === undefined ? 0 : check.integer(`${name}.tokenStride`, tokenStride, 1),
  };
}

export function elementsOf(tensor: NativeTensor): Elements {
  return types.isTypedArray(tensor) ? tensor : tensor.data;
}

/** 0 where there are no gaps between tokens. */
export function tokenStrideOf(tensor: NativeTensor): number {
  return types.isTypedArray(tensor) ? 0 : tensor.tokenStride;
}

/** Zeros in the same type and layout, in memory of their own. */
export function blankLike(tensor: NativeTensor): NativeTensor {
  if (types.isTypedArray(tensor)) return new Float32Array(tensor.length);
  const { length } = tensor.data;
  return { ...tensor, data: tensor.type === 'f32' ? new Float32Array(length) : new Uint16Array(length) };
}

/** Copies between tensors of one layout, and leaves the gaps between tokens as they are. */
export function copyTokens(from: NativeTensor, to: NativeTensor, tokenSize: number): void {
  const [source, target, stride] = [elementsOf(from), elementsOf(to), tokenStrideOf(from)];
  if (stride <= tokenSize) target.set(source);
  else for (let at = 0; at < source.length; at += stride) target.set(source.subarray(at, at + tokenSize), at);
}
