// A safetensors file is the length of a JSON header in 8 bytes, that header, and the tensors' bytes.
import { open } from 'node:fs/promises';
import { basename } from 'node:path';
import { MAX_INT32, show } from '../../checks.js';
import type { Fields } from '../../config/fields.js';
import { parseObject } from '../../model/repository-files.js';
import { bytesOf } from './writer.js';

const LENGTH_BYTES = 8;
/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;

export interface SourceTensor {
  shape: number[];
  /** `count` values from the `first`, as f32. */
  read(first: number, count: number): Promise<Float32Array>;
}

function fromBf16(buffer: ArrayBuffer): Float32Array {
  const bits = new Uint32Array(new Uint16Array(buffer));
  for (let i = 0; i < bits.length; i++) bits[i] = (bits[i] as number) << 16;
  return new Float32Array(bits.buffer);
}

function halfValue(bits: number): number {
  const [sign, exponent, mantissa] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return mantissa ? Number.NaN : sign * Infinity;
  return sign * (exponent ? 1024 + mantissa : 2 * mantissa) * 2 ** (exponent - 25);
}

const HALF_VALUES = Float32Array.from({ length: 2 ** 16 }, (_, bits) => halfValue(bits));

function fromF16(buffer: ArrayBuffer): Float32Array {
  const bits = new Uint16Array(buffer);
  const values = new Float32Array(bits.length);
  for (let i = 0; i < bits.length; i++) values[i] = HALF_VALUES[bits[i] as number] as number;
  return values;
}

const DTYPES = new Map([
  ['F32', { bytes: 4, widen: (buffer: ArrayBuffer): Float32Array => new Float32Array(buffer) }],
  ['F16', { bytes: 2, widen: fromF16 }],
  ['BF16', { bytes: 2, widen: fromBf16 }],
]);

async function readBytes(path: string, position: number, length: number): Promise<ArrayBuffer> {
  const file = await open(path);
  try {
    const bytes = new Uint8Array(length);
    const { bytesRead } = await file.read(bytes, 0, length, position);
    if (bytesRead < length) throw new RangeError(`${basename(path)} is cut short`);
    return bytes.buffer;
  } finally {
    await file.close();
  }
}

function toTensor(path: string, dataStart: number, entry: Fields): SourceTensor {
  const dtype = DTYPES.get(entry.string('dtype'));
  if (!dtype) throw entry.unsupported('dtype', `but only ${[...DTYPES.keys()].join(', ')} can be converted`);
  const shape = entry.counts('shape', MAX_INT32);
  const length = shape.reduce((size, dim) => size * dim, dtype.bytes);
  const { 0: start, 1: end } = Object(entry.value('data_offsets'));
  if (!(start >= 0 && end - start === length))
    throw entry.outOfRange('data_offsets', `${length} bytes apart`);
  return {
    shape,
    read: async (first, count) =>
      dtype.widen(await readBytes(path, dataStart + start + first * dtype.bytes, count * dtype.bytes)),
  };
}

/** Reads only the header. */
export async function openSafetensors(path: string): Promise<Map<string, SourceTensor>> {
  const prefix = new BigUint64Array(await readBytes(path, 0, LENGTH_BYTES));
  const length = Number(prefix[0]);
  if (length > MAX_HEADER_BYTES) {
    const start = Buffer.from(bytesOf(prefix)).toString('latin1');
    throw new RangeError(`${basename(path)} is not a safetensors file: it starts with ${show(start)}`);
  }
  const header = parseObject(new Uint8Array(await readBytes(path, LENGTH_BYTES, length)), basename(path));
  const names = header.names().filter((name) => name !== '__metadata__');
  return new Map(names.map((name) => [name, toTensor(path, LENGTH_BYTES + length, header.section(name))]));
}
