import type { NativeGroup, TransferHandle } from '../../binding.js';
import { addon } from '../addon.js';
import { bytesOf, Format } from './format.js';
import type { Segment, StoredPath } from './stored-path.js';

/** How much of a path fits in `room` bytes. Tokens after the last checkpoint are of no use to a recurrent model. */
export function lengthThatFits(format: Format, length: number, checkpoints: number[], room: number): number {
  const tokenBytes = format.tokenGroups.reduce((sum, { unitBytes }) => sum + unitBytes, 0);
  const stateBytes = format.groups.at(-1)?.stateBytes ?? 0;
  if (stateBytes === 0 || length * tokenBytes + stateBytes <= room) return length;
  return checkpoints.reduce(
    (best, at) => (at * tokenBytes + stateBytes <= room ? Math.max(best, at) : best),
    0,
  );
}

/** Writes what the store lacks of one path. It reads the cache as it goes, and skips what has been evicted. */
export class Saver {
  readonly #path: StoredPath;
  readonly #transfer: TransferHandle;
  /** By group: the segments whose tokens the store has. */
  readonly #stored: Segment[][];
  /** The keys that the path depends on, in the order in which it does. */
  readonly #used: string[] = [];
  #room: number;

  constructor(path: StoredPath, transfer: TransferHandle, room: number) {
    this.#path = path;
    this.#transfer = transfer;
    this.#stored = path.format.tokenGroups.map(() => []);
    this.#room = room;
  }

  async run(): Promise<void> {
    const { records, length } = this.#path;
    let saved = 0;
    while (saved < length && !records.failed) {
      const segment = await this.#saveSegment(saved);
      if (segment === undefined) break;
      saved = segment.end;
    }
    const checkpoints = addon.checkpoints(this.#transfer).filter((position) => position <= saved);
    for (const position of checkpoints.sort((a, b) => b - a)) await this.#saveCheckpoint(position);
    // A store drops what was used longest ago, and the rest of a path is useless without its start.
    for (const key of this.#used.reverse()) await records.has(key);
  }

  async #saveSegment(begin: number): Promise<Segment | undefined> {
    const path = this.#path;
    let segment = await path.segmentAt(begin);
    if (segment === undefined || !(await this.#saveTokens(segment))) {
      const keys = path.addresses.keys.subarray(begin, path.chunkEnd(begin));
      segment = { begin, keys, end: begin + keys.length };
      // The tokens go first, so that a reader never finds a segment without them.
      if (!(await this.#saveTokens(segment)) || !(await this.#write(path.segmentKey(begin), bytesOf(keys))))
        return undefined;
    }
    this.#used.push(path.segmentKey(begin));
    return segment;
  }

  /** Resolves to whether the store has the segment's tokens of the full layers. Windows may be missing. */
  async #saveTokens(segment: Segment): Promise<boolean> {
    const { begin, keys, end } = segment;
    for (const group of this.#path.format.tokenGroups) {
      const fill = (out: Uint8Array): boolean =>
        end === begin + keys.length && addon.exportTokens(this.#transfer, group.index, begin, out);
      if (await this.#ensure(this.#path.tokensKey(segment, group), keys.length * group.unitBytes, fill)) {
        this.#stored[group.index]?.push(segment);
      } else if (group.storage === 'full') {
        return false;
      }
    }
    return true;
  }

  #segmentsCover(group: NativeGroup, position: number): boolean {
    let covered = Format.windowStart(group, position);
    for (const { begin, end } of this.#stored[group.index] ?? []) {
      if (begin <= covered) covered = Math.max(covered, end);
    }
    return covered >= position;
  }

  async #saveCheckpoint(position: number): Promise<void> {
    const path = this.#path;
    for (const group of path.format.groups) {
      if (group.storage === 'full' || (group.storage === 'window' && this.#segmentsCover(group, position)))
        continue;
      for (const { name, firstUnit, bytes } of path.format.partsOf(group, position)) {
        const fill = (out: Uint8Array): boolean =>
          addon.exportCheckpoint(this.#transfer, position, group.index, firstUnit, out);
        if (!(await this.#ensure(path.addresses.at(position, name), bytes, fill))) return;
      }
    }
    // Two writers may lose each other's bit, which the next save of that path sets again.
    const start = path.chunkStart(position);
    const bits = await path.checkpointBits(start);
    const [byte, bit] = [(position - start) >> 3, 1 << (position % 8)];
    const before = bits[byte] ?? 0;
    bits[byte] = before | bit;
    if ((before & bit) === 0) await this.#write(path.addresses.at(start, 'checkpoints'), bits);
    this.#used.push(path.addresses.at(start, 'checkpoints'));
  }

  async #ensure(key: string, bytes: number, fill: (payload: Uint8Array) => boolean): Promise<boolean> {
    const { records } = this.#path;
    if (bytes > this.#room || !((await records.has(key)) || (await records.set(key, bytes, fill))))
      return false;
    this.#room -= bytes;
    this.#used.push(key);
    return true;
  }

  #write(key: string, payload: Uint8Array): Promise<boolean> {
    return this.#path.records.set(key, payload.length, (out) => {
      out.set(payload);
      return true;
    });
  }
}
