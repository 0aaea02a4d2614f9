import type { NativeGroup } from '../../binding.js';
import { bytesOf, IDENTITY_BYTES, RecordKeys, type StoredFormat } from './format.js';
import type { Records } from './records.js';

/**
 * An edge of the stored radix tree: a run of tokens, within one chunk, that were saved together. It may go on
 * past the point where it stops matching the path. The stored format names its record `edge`.
 */
export interface Edge {
  begin: number;
  identities: BigUint64Array;
  /** The position at which the edge stops matching the path, or at which either ends. */
  end: number;
}

/**
 * What a store has along one path of tokens. It holds a radix tree, whose edges are looked up by their first
 * token.
 */
export class StoredPath {
  readonly format: StoredFormat;
  readonly records: Records;
  readonly recordKeys: RecordKeys;
  readonly length: number;

  constructor(format: StoredFormat, records: Records, scope: string, identities: BigUint64Array) {
    this.format = format;
    this.records = records;
    this.recordKeys = new RecordKeys(format, scope, identities);
    this.length = identities.length;
  }

  chunkStart(position: number): number {
    return position - (position % this.format.chunkTokens);
  }

  chunkEnd(position: number): number {
    return Math.min(this.length, this.chunkStart(position) + this.format.chunkTokens);
  }

  edgeKey(begin: number): string {
    return this.recordKeys.at(begin, 'segment', this.recordKeys.identities.subarray(begin, begin + 1));
  }

  tokensKey({ begin, identities }: Edge, group: NativeGroup): string {
    return this.recordKeys.at(begin, `tokens ${group.index} ${begin}`, identities);
  }

  checkpointsKey(start: number): string {
    return this.recordKeys.at(start, 'checkpoints');
  }

  async edgeAt(begin: number): Promise<Edge | undefined> {
    const most = (this.chunkStart(begin) + this.format.chunkTokens - begin) * IDENTITY_BYTES;
    const payload = await this.records.get(
      this.edgeKey(begin),
      (bytes) => bytes % IDENTITY_BYTES === 0 && bytes <= most,
    );
    return payload && this.toEdge(begin, payload);
  }

  /** Undefined if the record's tokens are not the path's. */
  toEdge(begin: number, payload: Uint8Array): Edge | undefined {
    const identities = new BigUint64Array(payload.length / IDENTITY_BYTES);
    bytesOf(identities).set(payload);
    const differs = identities.findIndex((identity, i) => identity !== this.recordKeys.identities[begin + i]);
    return differs === 0
      ? undefined
      : { begin, identities, end: begin + (differs < 0 ? identities.length : differs) };
  }

  /** The edges that match the path from a chunk's start, as far as they go within that chunk. */
  async edgesFrom(start: number): Promise<Edge[]> {
    const edges: Edge[] = [];
    for (let begin = start; begin < this.chunkEnd(start); ) {
      const edge = await this.edgeAt(begin);
      if (edge === undefined) break;
      edges.push(edge);
      begin = edge.end;
    }
    return edges;
  }

  /** A bit for each position in a chunk, set if a path with the same earlier chunks has a checkpoint there. */
  async checkpointBits(start: number): Promise<Uint8Array> {
    const size = this.format.chunkTokens / 8;
    const stored = await this.records.get(this.checkpointsKey(start), (bytes) => bytes === size);
    return new Uint8Array(stored ?? Array(size).fill(0));
  }
}
