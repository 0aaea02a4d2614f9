import type { NativeGroup } from '../../binding.js';
import { Addresses, bytesOf, type Format, KEY_BYTES } from './format.js';
import type { Records } from './records.js';

/** Tokens that were saved together. They lie within one chunk, and may go on differently from the path. */
export interface Segment {
  begin: number;
  keys: BigUint64Array;
  /** Where they and the path part, or either ends. */
  end: number;
}

/** What a store has along one path of tokens. Segments are the edges of a radix tree, found by their first token. */
export class StoredPath {
  readonly format: Format;
  readonly records: Records;
  readonly addresses: Addresses;
  readonly length: number;

  constructor(format: Format, records: Records, scope: string, keys: BigUint64Array) {
    this.format = format;
    this.records = records;
    this.addresses = new Addresses(format, scope, keys);
    this.length = keys.length;
  }

  chunkStart(position: number): number {
    return position - (position % this.format.chunkTokens);
  }

  chunkEnd(position: number): number {
    return Math.min(this.length, this.chunkStart(position) + this.format.chunkTokens);
  }

  segmentKey(begin: number): string {
    return this.addresses.at(begin, 'segment', this.addresses.keys.subarray(begin, begin + 1));
  }

  tokensKey({ begin, keys }: Segment, group: NativeGroup): string {
    return this.addresses.at(begin, `tokens ${group.index} ${begin}`, keys);
  }

  checkpointsKey(start: number): string {
    return this.addresses.at(start, 'checkpoints');
  }

  async segmentAt(begin: number): Promise<Segment | undefined> {
    const most = (this.chunkStart(begin) + this.format.chunkTokens - begin) * KEY_BYTES;
    const payload = await this.records.get(
      this.segmentKey(begin),
      (bytes) => bytes % KEY_BYTES === 0 && bytes <= most,
    );
    return payload && this.toSegment(begin, payload);
  }

  /** Undefined if the record's tokens are not the path's. */
  toSegment(begin: number, payload: Uint8Array): Segment | undefined {
    const keys = new BigUint64Array(payload.length / KEY_BYTES);
    bytesOf(keys).set(payload);
    const differs = keys.findIndex((key, i) => key !== this.addresses.keys[begin + i]);
    return differs === 0 ? undefined : { begin, keys, end: begin + (differs < 0 ? keys.length : differs) };
  }

  /** The segments that follow the path from a chunk's start, as far as they go within it. */
  async segmentsFrom(start: number): Promise<Segment[]> {
    const segments: Segment[] = [];
    for (let begin = start; begin < this.chunkEnd(start); ) {
      const segment = await this.segmentAt(begin);
      if (segment === undefined) break;
      segments.push(segment);
      begin = segment.end;
    }
    return segments;
  }

  /** A bit for each length in a chunk at which this path, or one that parts from it there, has a checkpoint. */
  async checkpointBits(start: number): Promise<Uint8Array> {
    const size = this.format.chunkTokens / 8;
    const stored = await this.records.get(this.checkpointsKey(start), (bytes) => bytes === size);
    return new Uint8Array(stored ?? Array(size).fill(0));
  }
}
