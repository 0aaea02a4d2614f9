import { closeSync, openSync, readFileSync, readSync, realpathSync, statSync } from 'node:fs';
import { dirname, isAbsolute, join, relative, sep } from 'node:path';
import { fromBinary } from '@bufbuild/protobuf';
import {
  TensorProto_DataType as DataType,
  type ModelProto,
  ModelProtoSchema,
  type NodeProto,
  type TensorProto,
} from 'onnx-buf';
import { Graph, refusal } from './graph.js';

function external(tensor: TensorProto, key: 'location' | 'offset') {
  return tensor.externalData.find((entry) => entry.key === key);
}

function parse(path: string): ModelProto {
  const bytes = readFileSync(path);
  try {
    return fromBinary(ModelProtoSchema, bytes);
  } catch (cause) {
    throw refusal(JSON.stringify(path), `is not an ONNX file: ${(cause as Error).message}`);
  }
}

function isInside(folder: string, path: string): boolean {
  const route = relative(folder, path);
  return !isAbsolute(route) && route.split(sep)[0] !== '..';
}

/**
 * Where a model's weights may lie: beside it, or beside its target if it is a link. In a Hugging Face cache
 * every file is a link, either to its repository's `blobs` or to a `blobs/xx` that all repositories share.
 */
function weightFoldersOf(path: string): string[] {
  const own = realpathSync(dirname(path));
  const cache = /^(.+)[\\/]models--[^\\/]+[\\/]snapshots[\\/]/.exec(own)?.[1];
  const target = dirname(realpathSync(path));
  const sharedBlobs = /^(.+[\\/]blobs)[\\/][\da-f]{2}$/.exec(target)?.[1];
  return [own, target, sharedBlobs, cache].filter((folder) => folder !== undefined);
}

/** Points each external tensor at its real file, and returns the folder that they are relative to. */
function resolveWeights(path: string, tensors: readonly TensorProto[]): string {
  const locations = tensors.flatMap((tensor) => external(tensor, 'location') ?? []);
  for (const location of locations) location.value = realpathSync(join(dirname(path), location.value));
  const folder = weightFoldersOf(path).find((home) => locations.every(({ value }) => isInside(home, value)));
  if (folder === undefined) throw refusal(JSON.stringify(path), 'has weights outside its own folder');
  for (const location of locations) location.value = relative(folder, location.value);
  return folder;
}

function fromHalf(bits: number): number {
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  const size = exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15);
  return (bits >> 15 ? -1 : 1) * (exponent === 31 ? Infinity : size);
}

interface Codec {
  bytes: number;
  raw(view: DataView, at: number): number;
  listed(tensor: TensorProto, index: number): number;
}

const CODECS: Partial<Record<number, Codec>> = {
  [DataType.FLOAT]: {
    bytes: 4,
    raw: (view, at) => view.getFloat32(at, true),
    listed: (tensor, i) => Number(tensor.floatData[i]),
  },
  [DataType.FLOAT16]: {
    bytes: 2,
    raw: (view, at) => fromHalf(view.getUint16(at, true)),
    listed: (tensor, i) => fromHalf(Number(tensor.int32Data[i])),
  },
  [DataType.INT32]: {
    bytes: 4,
    raw: (view, at) => view.getInt32(at, true),
    listed: (tensor, i) => Number(tensor.int32Data[i]),
  },
  [DataType.INT64]: {
    bytes: 8,
    raw: (view, at) => Number(view.getBigInt64(at, true)),
    listed: (tensor, i) => Number(tensor.int64Data[i]),
  },
};

/** An ONNX file. External weights stay on disk. */
export class ModelFile {
  readonly proto: ModelProto;
  readonly graph: Graph;
  readonly weightsFolder: string;
  /** The graph's file, and then those of its weights. */
  readonly files: readonly [string, ...string[]];
  readonly #changedAt: number;

  /** `given` is the file, or a folder with a model.onnx. */
  constructor(given: string) {
    const path = statSync(given).isDirectory() ? join(given, 'model.onnx') : given;
    this.#changedAt = statSync(path).ctimeMs;
    this.proto = parse(path);
    const { graph } = this.proto;
    if (!graph) throw refusal(JSON.stringify(path), 'is not an ONNX file: it has no graph');
    const inNodes = graph.node.flatMap((node) => node.attribute.flatMap(({ t }) => t ?? []));
    const tensors = [...graph.initializer, ...inNodes];
    this.weightsFolder = resolveWeights(path, tensors);
    const locations = new Set(tensors.flatMap((tensor) => external(tensor, 'location')?.value ?? []));
    this.files = [path, ...Array.from(locations, (location) => join(this.weightsFolder, location))];
    this.graph = new Graph(graph);
  }

  checkUnchanged(): void {
    const [path] = this.files;
    if (statSync(path).ctimeMs !== this.#changedAt)
      throw refusal(JSON.stringify(path), 'was changed while it was read');
  }

  /** The elements of a node's input, which must be a constant. */
  values(node: NodeProto, input: number, start = 0, count?: number): number[] {
    const tensor = this.graph.constant(node.input[input]);
    const codec = tensor && CODECS[tensor.dataType];
    if (!codec) throw refusal(node, `needs a constant of f32, f16, int32 or int64 as input ${input}`);
    const length = count ?? tensor.dims.reduce((size, dim) => size * Number(dim), 1);
    const bytes = this.#bytes(tensor, start * codec.bytes, length * codec.bytes);
    if (!bytes) return Array.from({ length }, (_, i) => codec.listed(tensor, start + i));
    if (bytes.length < length * codec.bytes) throw refusal(node, `has too little data in input ${input}`);
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    return Array.from({ length }, (_, i) => codec.raw(view, i * codec.bytes));
  }

  #bytes(tensor: TensorProto, start: number, length: number): Uint8Array | undefined {
    const location = external(tensor, 'location');
    if (!location) return tensor.rawData.length ? tensor.rawData.subarray(start, start + length) : undefined;
    const bytes = new Uint8Array(length);
    const position = Number(external(tensor, 'offset')?.value ?? 0) + start;
    const descriptor = openSync(join(this.weightsFolder, location.value), 'r');
    try {
      return bytes.subarray(0, readSync(descriptor, bytes, 0, length, position));
    } finally {
      closeSync(descriptor);
    }
  }
}
