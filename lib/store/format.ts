// What is stored, and under which key. docs/stored-format.md describes it. A change here must keep the stores
// that users have opening.
import { createHash } from 'node:crypto';
import type { CacheHandle, NativeGroup, NativeLayer } from '../../binding.js';
import { addon } from '../addon.js';

const VERSION = 1;
const PART_BYTES = 2 ** 22;
export const KEY_BYTES = 8;

export function bytesOf(keys: BigUint64Array): Uint8Array {
  return new Uint8Array(keys.buffer, keys.byteOffset, keys.byteLength);
}

function describe(layer: NativeLayer): unknown[] {
  if ('stateBytes' in layer) return [layer.stateBytes];
  const { rope, indexer } = layer;
  const floats = (values: Iterable<number>): number[] => Array.from(values, Math.fround);
  return [
    [layer.queryHeads, layer.kvHeads, layer.keyDim, layer.valueDim, layer.window, layer.sharesKvWith],
    [
      layer.keyType,
      layer.valueType,
      layer.hadamard,
      layer.valueInKey,
      layer.bidirectionalMedia,
      layer.sparse,
    ],
    floats([layer.scale, layer.softcap, ...layer.sinks]),
    rope ? [rope.interleaved, rope.offset, floats(rope.invFreq)] : [],
    indexer
      ? [
          indexer.kind,
          indexer.heads,
          indexer.dim,
          indexer.kept,
          indexer.blockSize,
          floats([indexer.normEpsilon, ...indexer.normGain, ...indexer.invFreq]),
        ]
      : [],
    // Only when set, so that other layers keep their keys.
    ...(layer.attentionChunk === 0 ? [] : [{ attentionChunk: layer.attentionChunk }]),
  ];
}

/** One of the records that a checkpoint's window or state is cut into. */
interface Part {
  name: string;
  firstUnit: number;
  bytes: number;
}

/** How one model's data is cut into records. */
export class Format {
  readonly groups: readonly NativeGroup[];
  readonly tokenGroups: readonly NativeGroup[];
  readonly chunkTokens: number;
  /** Of one packed token, in all groups. */
  readonly tokenBytes: number;
  readonly #cache: CacheHandle;
  readonly #model: string;

  constructor(cache: CacheHandle, modelId: string, layers: readonly NativeLayer[]) {
    const groups = addon.groups(cache);
    this.#cache = cache;
    this.groups = groups;
    this.tokenGroups = groups.filter(({ storage }) => storage !== 'state');
    this.tokenBytes = this.tokenGroups.reduce((sum, { unitBytes }) => sum + unitBytes, 0);
    const widest = Math.max(...groups.map(({ unitBytes }) => unitBytes));
    this.chunkTokens = [256, 128, 64, 32].find((tokens) => tokens * widest <= PART_BYTES) ?? 16;
    this.#model = createHash('sha256')
      .update(JSON.stringify(['pagewise', VERSION, modelId, layers.map(describe)]))
      .digest('hex');
  }

  /** The start of a scope's chain. */
  rootOf(scope: string): Buffer {
    return createHash('sha256')
      .update(JSON.stringify([this.#model, scope]))
      .digest();
  }

  /** The first of a group's tokens that the cache needs in order to resume at `position`. */
  firstNeeded(group: NativeGroup, position: number): number {
    return addon.firstNeeded(this.#cache, group.index, position);
  }

  /** The records of a group's checkpoint. Full layers have none, since their segments have every token. */
  partsOf(group: NativeGroup, position: number): Part[] {
    if (group.storage === 'full') return [];
    const [units, perPart] =
      group.storage === 'state'
        ? [group.stateBytes, PART_BYTES]
        : [position - this.firstNeeded(group, position), this.chunkTokens];
    return Array.from({ length: Math.ceil(units / perPart) }, (_, part) => ({
      name: `checkpoint ${group.index} ${part}`,
      firstUnit: part * perPart,
      bytes: Math.min(perPart, units - part * perPart) * group.unitBytes,
    }));
  }

  checkpointBytes(position: number): number {
    return this.groups
      .flatMap((group) => this.partsOf(group, position))
      .reduce((sum, { bytes }) => sum + bytes, 0);
  }
}

/** The keys of the records along one path of tokens. */
export class Addresses {
  readonly keys: BigUint64Array;
  readonly #chunkTokens: number;
  readonly #chain: Buffer[];

  constructor(format: Format, scope: string, keys: BigUint64Array) {
    this.keys = keys;
    this.#chunkTokens = format.chunkTokens;
    this.#chain = [format.rootOf(scope)];
  }

  /** The record called `name` of the path's first `length` tokens, with `more` after them in the same chunk. */
  at(length: number, name: string, more: BigUint64Array = new BigUint64Array(0)): string {
    const chunk = Math.floor(length / this.#chunkTokens);
    const keys = this.keys.subarray(chunk * this.#chunkTokens, length);
    return createHash('sha256')
      .update(this.#link(chunk))
      .update(`${name}\n`)
      .update(bytesOf(keys))
      .update(bytesOf(more))
      .digest('hex');
  }

  #link(chunk: number): Buffer {
    for (;;) {
      const link = this.#chain[chunk];
      if (link !== undefined) return link;
      const last = this.#chain.length - 1;
      this.#chain.push(
        Buffer.from(
          this.at(
            last * this.#chunkTokens,
            'chain',
            this.keys.subarray(last * this.#chunkTokens, (last + 1) * this.#chunkTokens),
          ),
          'hex',
        ),
      );
    }
  }
}
