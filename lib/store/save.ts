import { setImmediate } from 'node:timers/promises';
import type { NativeGroup, TransferHandle } from '../../binding.js';
import { addon } from '../addon.js';
import { mapConcurrently } from './concurrency.js';
import type { StoreConnection } from './connection.js';
import { Dependencies, type Outcome } from './dependencies.js';
import { bytesOf } from './format.js';
import type { Edge, StoredPath } from './stored-path.js';

const CHUNKS_AT_ONCE = 8;
const PARTS_AT_ONCE = 4;
// A chunk that is known to be stored needs no I/O, so a long run of them would starve the event loop.
const CHUNKS_BETWEEN_PAUSES = 16;

type Fill = (payload: Uint8Array) => boolean;

/** Other paths add their checkpoints to the same record, so it is still valid if it has more bits than before. */
const hasAllBits = (found: Uint8Array, known: Uint8Array): boolean =>
  known.every((byte, i) => ((found[i] ?? 0) & byte) === byte);

/** Writes what the store lacks of one path. It reads the cache as it goes, and skips what has been evicted. */
export class Saver {
  readonly #connection: StoreConnection;
  readonly #path: StoredPath;
  readonly #transfer: TransferHandle;
  readonly #dependencies: Dependencies;
  readonly #checkpoints: Set<number>;
  /** By chunk: the edges for which the store has the full layers' tokens. */
  readonly #edges: Edge[][] = [];
  /** The bytes left for checkpoints. */
  #room: number;

  constructor(
    connection: StoreConnection,
    path: StoredPath,
    transfer: TransferHandle,
    checkpointRoom: number,
  ) {
    this.#connection = connection;
    this.#path = path;
    this.#transfer = transfer;
    this.#dependencies = new Dependencies(connection, path.records);
    this.#checkpoints = new Set(addon.checkpoints(transfer));
    this.#room = checkpointRoom;
  }

  /** `'whole'` if the store then has all the tokens, and the checkpoint at `needed` if there is one. */
  async run(needed: number | undefined): Promise<Outcome> {
    const saved = await this.#saveChunks();
    // `needed` is tried even if the cache has evicted that checkpoint, since the store may have it already.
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
      const edges: Edge[] = [];
      this.#edges[chunk] = edges;
      const end = path.chunkEnd(chunk * chunkTokens);
      for (let begin = chunk * chunkTokens; begin < Math.min(end, gap); ) {
        const edge = await this.#saveEdge(begin);
        if (edge === undefined) gap = Math.min(gap, begin);
        else edges.push(edge);
        begin = edge?.end ?? end;
      }
    };
    // The first chunk is saved alone: the rest is of no use without it, and a store that is down costs one
    // call.
    await save(0);
    const rest = Array.from({ length: Math.ceil(gap / chunkTokens) - 1 }, (_, i) => i + 1);
    await mapConcurrently(rest, CHUNKS_AT_ONCE, save);
    return gap;
  }

  #saveEdge(begin: number): Promise<Edge | undefined> {
    const path = this.#path;
    const key = path.edgeKey(begin);
    // Two paths that diverge later in this chunk have the same key here, so a lock makes them agree on one
    // edge.
    return this.#connection.locks.run(key, async () => {
      const known = this.#dependencies.recall(key)?.payload;
      let edge = known ? path.toEdge(begin, known) : await path.edgeAt(begin);
      if (edge === undefined || !(await this.#saveTokens(edge))) {
        const identities = path.recordKeys.identities.subarray(begin, path.chunkEnd(begin));
        edge = { begin, identities, end: begin + identities.length };
        // The tokens are written first, so that a reader never finds an edge without them.
        if (!(await this.#saveTokens(edge)) || !(await this.#write(key, bytesOf(identities))))
          return undefined;
      }
      this.#dependencies.add(key, begin);
      return edge;
    });
  }

  /** Resolves to whether the store then has the edge's tokens for the full layers. Windows may be missing. */
  async #saveTokens(edge: Edge): Promise<boolean> {
    const { begin, identities, end } = edge;
    const matchesPath = end === begin + identities.length;
    for (const group of this.#path.format.tokenGroups) {
      const key = this.#path.tokensKey(edge, group);
      // Skip a window that is neither known to be stored nor in the cache. Asking the store about those would
      // cost one call for every chunk, in every turn of a conversation.
      if (
        group.storage === 'window' &&
        !this.#dependencies.recall(key) &&
        !(matchesPath && this.#holds(group, edge))
      )
        continue;
      const fill: Fill = (out) => matchesPath && addon.exportTokens(this.#transfer, group.index, begin, out);
      const isStored = await this.#ensure(key, begin, identities.length * group.unitBytes, fill);
      if (!isStored && group.storage === 'full') return false;
    }
    return true;
  }

  /**
   * Whether the cache has a group's tokens of an edge. If a checkpoint ends the edge, it holds the last of
   * them.
   */
  #holds(group: NativeGroup, { begin, end }: Edge): boolean {
    const stop = this.#checkpoints.has(end) ? this.#path.format.firstNeeded(group, end) : end;
    return stop <= begin || addon.holds(this.#transfer, group.index, begin, stop);
  }

  async #saveCheckpoint(position: number): Promise<boolean> {
    // Checkpoints rank after all edges, and a later one is worth more than an earlier one.
    const rank = 2 * this.#path.length - position;
    for (const group of this.#path.format.groups) {
      if (!(await this.#saveParts(group, position, rank))) return false;
    }
    return this.#listCheckpoint(position, rank);
  }

  async #saveParts(group: NativeGroup, position: number, rank: number): Promise<boolean> {
    const { format, recordKeys } = this.#path;
    const parts = format
      .partsOf(group, position)
      .map((part) => ({ ...part, key: recordKeys.at(position, part.name) }));
    const areKnown = parts.every(({ key }) => this.#dependencies.recall(key));
    if (!areKnown && group.storage === 'window' && (await this.#edgesHaveWindow(group, position)))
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

  async #edgesHaveWindow(group: NativeGroup, position: number): Promise<boolean> {
    const path = this.#path;
    const { chunkTokens } = path.format;
    const first = path.format.firstNeeded(group, position);
    const edges = this.#edges
      .slice(Math.floor(first / chunkTokens), Math.ceil(position / chunkTokens))
      .flat()
      .filter(({ begin, end }) => begin < position && end > first);
    let hasAll = true;
    await mapConcurrently(edges, PARTS_AT_ONCE, async (edge) => {
      if (hasAll && !(await this.#has(path.tokensKey(edge, group), edge.begin))) hasAll = false;
    });
    return hasAll;
  }

  /**
   * Sets the checkpoint's bit in its chunk's record. Two processes may overwrite each other's bit, and the next
   * save of that path sets it again.
   */
  #listCheckpoint(position: number, rank: number): Promise<boolean> {
    const path = this.#path;
    const start = path.chunkStart(position);
    const key = path.checkpointsKey(start);
    const [byte, bit] = [(position - start) >> 3, 1 << (position % 8)];
    const isSetIn = (bits: Uint8Array | undefined): boolean => ((bits?.[byte] ?? 0) & bit) !== 0;
    return this.#connection.locks.run(key, async () => {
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
