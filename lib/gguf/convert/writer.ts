// Writes GGUF version 3: a header, the metadata, a table of tensors, and then each tensor's bytes, aligned.
import { writeFile } from 'node:fs/promises';

/** One of ggml's types. A row is whole blocks. */
export interface TensorType {
  id: number;
  blockValues: number;
  blockBytes: number;
}

export const F32: TensorType = { id: 0, blockValues: 1, blockBytes: 4 };
export const Q8_0: TensorType = { id: 8, blockValues: 32, blockBytes: 34 };

export interface Tensor {
  name: string;
  /** In ggml's order: the length of a row comes first. */
  shape: readonly number[];
  type: TensorType;
  /** Called when the tensor's turn comes, so that only a piece of one is in memory. */
  data(): Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
}

type NumberArray = Uint32Array | Int32Array | Float32Array;
type TypedNumber = { f32: number } | { u16: number } | { i32: number };
/** A plain number is a uint32. */
export type MetadataValue = string | boolean | number | TypedNumber | string[] | boolean[] | NumberArray;
export type Metadata = Record<string, MetadataValue | undefined>;

const VERSION = 3;
const ALIGNMENT = 32;
const VALUE_TYPES = { uint16: 2, uint32: 4, int32: 5, float32: 6, boolean: 7, string: 8, array: 9 };

/** GGUF is little-endian, as is every platform that pagewise runs on. */
export function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}

const uint32 = (value: number) => bytesOf(Uint32Array.of(value));
const uint64 = (value: number) => bytesOf(BigUint64Array.of(BigInt(value)));
const padding = (length: number) => new Uint8Array((ALIGNMENT - (length % ALIGNMENT)) % ALIGNMENT);

function string(text: string): Uint8Array {
  const bytes = Buffer.from(text);
  return Buffer.concat([uint64(bytes.length), bytes]);
}

function items(values: string[] | boolean[] | NumberArray): [type: number, bytes: Uint8Array] {
  if (values instanceof Uint32Array) return [VALUE_TYPES.uint32, bytesOf(values)];
  if (values instanceof Int32Array) return [VALUE_TYPES.int32, bytesOf(values)];
  if (values instanceof Float32Array) return [VALUE_TYPES.float32, bytesOf(values)];
  if (typeof values[0] === 'boolean')
    return [VALUE_TYPES.boolean, Uint8Array.from(values as boolean[], Number)];
  return [VALUE_TYPES.string, Buffer.concat((values as string[]).map(string))];
}

function entry(key: string, value: MetadataValue): Uint8Array[] {
  const scalar = ([type, bytes]: [number, Uint8Array]) => [string(key), uint32(type), bytes];
  if (typeof value === 'string') return scalar(items([value]));
  if (typeof value === 'boolean') return scalar(items([value]));
  if (typeof value === 'number') return scalar(items(Uint32Array.of(value)));
  if ('f32' in value) return scalar(items(Float32Array.of(value.f32)));
  if ('i32' in value) return scalar(items(Int32Array.of(value.i32)));
  if ('u16' in value) return scalar([VALUE_TYPES.uint16, bytesOf(Uint16Array.of(value.u16))]);
  const [type, bytes] = items(value);
  return [string(key), uint32(VALUE_TYPES.array), uint32(type), uint64(value.length), bytes];
}

export function sizeOf({ shape, type }: Pick<Tensor, 'shape' | 'type'>): number {
  return (shape.reduce((size, length) => size * length, 1) / type.blockValues) * type.blockBytes;
}

function header(metadata: Metadata, tensors: readonly Tensor[]): Uint8Array {
  const entries = Object.entries(metadata).flatMap(([key, value]) =>
    value === undefined ? [] : [entry(key, value)],
  );
  const parts = [
    Buffer.from('GGUF'),
    uint32(VERSION),
    uint64(tensors.length),
    uint64(entries.length),
    ...entries.flat(),
  ];
  let offset = 0;
  for (const tensor of tensors) {
    const { name, shape, type } = tensor;
    parts.push(string(name), uint32(shape.length), ...shape.map(uint64), uint32(type.id), uint64(offset));
    offset += sizeOf(tensor);
    offset += padding(offset).length;
  }
  return Buffer.concat(parts);
}

export interface WriteOptions {
  signal?: AbortSignal;
  /** Told how many of the tensors' bytes have been made. */
  report?(done: number, total: number): void;
}

/** Entries that are `undefined` are left out. */
export async function writeGguf(
  path: string,
  metadata: Metadata,
  tensors: readonly Tensor[],
  { signal, report }: WriteOptions = {},
): Promise<void> {
  const start = header(metadata, tensors);
  const total = tensors.reduce((sum, tensor) => sum + sizeOf(tensor), 0);
  let done = 0;
  async function* pieces() {
    yield* [start, padding(start.length)];
    for (const tensor of tensors) {
      let length = 0;
      for await (const piece of tensor.data()) {
        length += piece.length;
        done += piece.length;
        report?.(done, total);
        yield piece;
      }
      if (length !== sizeOf(tensor)) {
        throw new RangeError(`${tensor.name} must have ${sizeOf(tensor)} bytes, got ${length}`);
      }
      yield padding(length);
    }
  }
  await writeFile(path, pieces(), { flush: true, signal });
}
