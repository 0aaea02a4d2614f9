// What a store holds, and under which keys: see docs/reference/stored-format.md. Stores that users have already
// filled must still open after any change here.
import { createHash } from 'node:crypto';
import type { CacheHandle, NativeGroup, NativeLayer } from '../../binding.js';
import { addon } from '../addon.js';

const VERSION = 1;
const PART_BYTES = 2 ** 22;
/** A token's identity is its id, mixed with the media's hash for a placeholder token. */
export const IDENTITY_BYTES = 8;

export function bytesOf(identities: BigUint64Array): Uint8Array {
  return new Uint8Array(identities.buffer, identities.byteOffset, identities.byteLength);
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
    // Left out when it is not set, so that the keys of existing stores stay the same.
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
export class StoredFormat {
  readonly groups: readonly NativeGroup[];
  readonly tokenGroups: readonly NativeGroup[];
  readonly chunkTokens: number;
  /** The bytes of one packed token, summed over all groups. */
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

  /** The first link of a scope's hash chain. */
  rootOf(scope: string): Buffer {
    return createHash('sha256')
      .update(JSON.stringify([this.#model, scope]))
      .digest();
  }

  /** The first of a group's tokens that the cache needs in order to resume at `position`. */
  firstNeeded(group: NativeGroup, position: number): number {
    return addon.firstNeeded(this.#cache, group.index, position);
  }

  /** The records of a group's checkpoint. Full layers have none, since the edges hold all their tokens. */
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

/**
 * Computes the keys of the records along one path of tokens. Each chunk's hash is chained to the one before, so
 * a key depends on every token before it.
 */
export class RecordKeys {
  readonly identities: BigUint64Array;
  readonly #chunkTokens: number;
  readonly #chain: Buffer[];

  constructor(format: StoredFormat, scope: string, identities: BigUint64Array) {
    this.identities = identities;
    this.#chunkTokens = format.chunkTokens;
    this.#chain = [format.rootOf(scope)];
  }

  /** The key of the record `name` for the path's first `length` tokens, followed by `more` in the same chunk. */
  at(length: number, name: string, more: BigUint64Array = new BigUint64Array(0)): string {
    const chunk = Math.floor(length / this.#chunkTokens);
    const identities = this.identities.subarray(chunk * this.#chunkTokens, length);
    return createHash('sha256')
      .update(this.#link(chunk))
      .update(`${name}\n`)
      .update(bytesOf(identities))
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
            this.identities.subarray(last * this.#chunkTokens, (last + 1) * this.#chunkTokens),
          ),
          'hex',
        ),
      );
    }
  }
}
