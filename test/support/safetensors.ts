import { readFileSync } from 'node:fs';

export interface Tensor {
  shape: number[];
  data: Float32Array | Int32Array | Uint8Array;
}

interface HeaderEntry {
  dtype: string;
  shape: number[];
  data_offsets: [number, number];
}

const HEADER_LENGTH_BYTES = 8;
const ARRAY_TYPES = new Map<string, new (buffer: ArrayBuffer) => Tensor['data']>([
  ['F32', Float32Array],
  ['I32', Int32Array],
  ['U8', Uint8Array],
]);

/** Every tensor of a safetensors file, each in a buffer of its own. */
export function readSafetensors(path: string | URL): Map<string, Tensor> {
  const file = readFileSync(path);
  const dataStart = HEADER_LENGTH_BYTES + Number(file.readBigUInt64LE(0));
  const header: Record<string, HeaderEntry> = JSON.parse(
    file.toString('utf8', HEADER_LENGTH_BYTES, dataStart),
  );

  const tensors = new Map<string, Tensor>();
  for (const [name, { dtype, shape, data_offsets: offsets }] of Object.entries(header)) {
    if (name === '__metadata__') continue;
    const ArrayType = ARRAY_TYPES.get(dtype);
    if (!ArrayType) throw new Error(`${path}: ${name} is ${dtype}, but only F32, I32 and U8 can be read`);
    // The format does not promise alignment, so a view into the file would not do.
    const bytes = new Uint8Array(file.subarray(dataStart + offsets[0], dataStart + offsets[1]));
    const data = new ArrayType(bytes.buffer);
    if (data.length !== shape.reduce((product, size) => product * size, 1)) {
      throw new Error(`${path}: ${name} has shape [${shape}], but the file holds ${data.length} values`);
    }
    tensors.set(name, { shape, data });
  }
  return tensors;
}
