import { setImmediate } from 'node:timers/promises';
import type { NativeGroup, TransferHandle } from '../../binding.js';
import { addon } from '../addon.js';
import { mapConcurrently } from './concurrency.js';
import { Dependencies, type Outcome } from './dependencies.js';
import { bytesOf } from './format.js';
import type { Link } from './link.js';
import type { Segment, StoredPath } from './stored-path.js';

const CHUNKS_AT_ONCE = 8;
const PARTS_AT_ONCE = 4;
// Chunks that need no call would otherwise keep the event loop from turning.
const CHUNKS_BETWEEN_PAUSES = 16;

type Fill = (payload: Uint8Array) => boolean;

/** Other paths add their checkpoints to the same record. */
const hasAllBits = (found: Uint8Array, known: Uint8Array): boolean =>
  known.every((byte, i) => ((found[i] ?? 0) & byte) === byte);

/** Writes what the store lacks of one path. It reads the cache as it goes, and skips what has been evicted. */
export class Saver {
  readonly #link: Link;
  readonly #path: StoredPath;
  readonly #transfer: TransferHandle;
  readonly #dependencies: Dependencies;
  readonly #checkpoints: Set<number>;
  /** By chunk: the segments whose tokens of the full layers the store has. */
  readonly #segments: Segment[][] = [];
  /** The bytes left for checkpoints. */
  #room: number;

  constructor(link: Link, path: StoredPath, transfer: TransferHandle, checkpointRoom: number) {
    this.#link = link;
    this.#path = path;
    this.#transfer = transfer;
    this.#dependencies = new Dependencies(link, path.records);
    this.#checkpoints = new Set(addon.checkpoints(transfer));
    this.#room = checkpointRoom;
  }

  /** `'whole'` if the store then has all the tokens, and the checkpoint at `needed` if there is one. */
  async run(needed: number | undefined): Promise<Outcome> {
    const saved = await this.#saveChunks();
    // Even if the cache has dropped the one that is needed, the store may have it.
    const positions = [...this.#checkpoints.add(needed ?? 0)].filter((at) => at > 0 && at <= saved);
    // The latest goes first and alone, in case there is room for only one.
    const [latest, ...earlier] = positions.sort((a, b) => b - a);
    const stored = new Set<number>();
    const save = async (position: number) => (await this.#saveCheckpoint(position)) && stored.add(position);
    if (latest !== undefined) await save(latest);
    await mapConcurrently(earlier, PARTS_AT_ONCE, save);
    const outcome = await this.#dependencies.confirm();
    const isWhole = saved === this.#path.length && (needed === undefined || stored.has(needed));
    return outcome === 'whole' && !isWhole ? 'lost' : outcome;
  }

  /** Resolves to the length up to which the store has the path without a gap. */
  async #saveChunks(): Promise<number> {
    const path = this.#path;
    const { chunkTokens } = path.format;
    let gap = path.length;
    const save = async (chunk: number): Promise<void> => {
      if (chunk % CHUNKS_BETWEEN_PAUSES === CHUNKS_BETWEEN_PAUSES - 1) await setImmediate();
      const segments: Segment[] = [];
      this.#segments[chunk] = segments;
      const end = path.chunkEnd(chunk * chunkTokens);
      for (let begin = chunk * chunkTokens; begin < Math.min(end, gap); ) {
        const segment = await this.#saveSegment(begin);
        if (segment === undefined) gap = Math.min(gap, begin);
        else segments.push(segment);
        begin = segment?.end ?? end;
      }
    };
    // The first goes alone: the rest is of no use without it, and a store that is down then costs one call.
    await save(0);
    const rest = Array.from({ length: Math.ceil(gap / chunkTokens) - 1 }, (_, i) => i + 1);
    await mapConcurrently(rest, CHUNKS_AT_ONCE, save);
    return gap;
  }

  #saveSegment(begin: number): Promise<Segment | undefined> {
    const path = this.#path;
    const key = path.segmentKey(begin);
    // Two paths that part later in this chunk have the same key here, and must agree on one segment.
    return this.#link.locks.run(key, async () => {
      const known = this.#dependencies.recall(key)?.payload;
      let segment = known ? path.toSegment(begin, known) : await path.segmentAt(begin);
      if (segment === undefined || !(await this.#saveTokens(segment))) {
        const keys = path.addresses.keys.subarray(begin, path.chunkEnd(begin));
        segment = { begin, keys, end: begin + keys.length };
        // The tokens go first, so that a reader never finds a segment without them.
        if (!(await this.#saveTokens(segment)) || !(await this.#write(key, bytesOf(keys)))) return undefined;
      }
      this.#dependencies.add(key, begin);
      return segment;
    });
  }

  /** Resolves to whether the store has the segment's tokens of the full layers. Windows may be missing. */
  async #saveTokens(segment: Segment): Promise<boolean> {
    const { begin, keys, end } = segment;
    const isOwn = end === begin + keys.length;
    for (const group of this.#path.format.tokenGroups) {
      const key = this.#path.tokensKey(segment, group);
      // Asking about each window that has left the cache would cost every turn a call for every chunk.
      if (
        group.storage === 'window' &&
        !this.#dependencies.recall(key) &&
        !(isOwn && this.#holds(group, segment))
      )
        continue;
      const fill: Fill = (out) => isOwn && addon.exportTokens(this.#transfer, group.index, begin, out);
      const isStored = await this.#ensure(key, begin, keys.length * group.unitBytes, fill);
      if (!isStored && group.storage === 'full') return false;
    }
    return true;
  }

  /** Whether the cache has a group's tokens of a segment. A checkpoint at its end has the last ones. */
  #holds(group: NativeGroup, { begin, end }: Segment): boolean {
    const stop = this.#checkpoints.has(end) ? this.#path.format.firstNeeded(group, end) : end;
    return stop <= begin || addon.holds(this.#transfer, group.index, begin, stop);
  }

  async #saveCheckpoint(position: number): Promise<boolean> {
    // After all the segments, and the later the checkpoint the more it is worth.
    const rank = 2 * this.#path.length - position;
    for (const group of this.#path.format.groups) {
      if (!(await this.#saveParts(group, position, rank))) return false;
    }
    return this.#listCheckpoint(position, rank);
  }

  async #saveParts(group: NativeGroup, position: number, rank: number): Promise<boolean> {
    const { format, addresses } = this.#path;
    const parts = format
      .partsOf(group, position)
      .map((part) => ({ ...part, key: addresses.at(position, part.name) }));
    const areKnown = parts.every(({ key }) => this.#dependencies.recall(key));
    if (!areKnown && group.storage === 'window' && (await this.#segmentsHaveWindow(group, position)))
      return true;
    const bytes = parts.reduce((sum, part) => sum + part.bytes, 0);
    if (bytes > this.#room) return false;
    this.#room -= bytes;
    const stored = await mapConcurrently(parts, PARTS_AT_ONCE, ({ key, firstUnit, bytes }) =>
      this.#ensure(key, rank, bytes, (out) =>
        addon.exportCheckpoint(this.#transfer, position, group.index, firstUnit, out),
      ),
    );
    return stored.every(Boolean);
  }

  async #segmentsHaveWindow(group: NativeGroup, position: number): Promise<boolean> {
    const path = this.#path;
    const { chunkTokens } = path.format;
    const first = path.format.firstNeeded(group, position);
    const segments = this.#segments
      .slice(Math.floor(first / chunkTokens), Math.ceil(position / chunkTokens))
      .flat()
      .filter(({ begin, end }) => begin < position && end > first);
    let hasAll = true;
    await mapConcurrently(segments, PARTS_AT_ONCE, async (segment) => {
      if (hasAll && !(await this.#has(path.tokensKey(segment, group), segment.begin))) hasAll = false;
    });
    return hasAll;
  }

  /** Two processes may lose each other's bit, which a later save of that path sets again. */
  #listCheckpoint(position: number, rank: number): Promise<boolean> {
    const path = this.#path;
    const start = path.chunkStart(position);
    const key = path.checkpointsKey(start);
    const [byte, bit] = [(position - start) >> 3, 1 << (position % 8)];
    const isSetIn = (bits: Uint8Array | undefined): boolean => ((bits?.[byte] ?? 0) & bit) !== 0;
    return this.#link.locks.run(key, async () => {
      if (!isSetIn(this.#dependencies.recall(key)?.payload)) {
        const bits = await path.checkpointBits(start);
        if (!isSetIn(bits) && !(await this.#write(key, bits.with(byte, (bits[byte] ?? 0) | bit))))
          return false;
      }
      this.#dependencies.add(key, rank, hasAllBits);
      return true;
    });
  }

  async #has(key: string, rank: number): Promise<boolean> {
    if (!this.#dependencies.recall(key) && !(await this.#path.records.has(key))) return false;
    this.#dependencies.add(key, rank);
    return true;
  }

  async #ensure(key: string, rank: number, bytes: number, fill: Fill): Promise<boolean> {
    if (await this.#has(key, rank)) return true;
    if (!(await this.#path.records.set(key, bytes, fill))) return false;
    this.#dependencies.add(key, rank);
    return true;
  }

  #write(key: string, payload: Uint8Array): Promise<boolean> {
    return this.#path.records.set(key, payload.length, (out) => {
      out.set(payload);
      return true;
    });
  }
}
