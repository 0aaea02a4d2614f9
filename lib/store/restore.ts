import type { CacheHandle, NativeGroup, NativePrompt, TransferHandle } from '../../binding.js';
import { addon } from '../addon.js';
import type { Edge, StoredPath } from './stored-path.js';

// Beside what the prompt needs, this much of its older windows and checkpoints comes back, for later edits.
const EXTRA_BYTES = 2 ** 26;
const CHUNKS_READ_AHEAD = 4;
const MAX_CHUNKS_LOOKED_UP = 32;

type Parts = Uint8Array[];

const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);

/** The stored edges that match the path, from `start` to the first token that differs or is not stored. */
async function findEdges(path: StoredPath, start: number): Promise<Edge[]> {
  const { chunkTokens } = path.format;
  const chunks: Edge[][] = [];
  // Most prompts have nothing stored, so look up one chunk first, and twice as many in each later round.
  for (let count = 1; ; count = Math.min(2 * count, MAX_CHUNKS_LOOKED_UP)) {
    const starts = Array.from({ length: count }, (_, i) => start + (chunks.length + i) * chunkTokens);
    for (const edges of await Promise.all(starts.map((begin) => path.edgesFrom(begin)))) {
      if (edges.length > 0) chunks.push(edges);
      if (edges.at(-1)?.end !== (edges[0]?.begin ?? 0) + chunkTokens) return chunks.flat();
    }
  }
}

class Restorer {
  readonly #path: StoredPath;
  readonly #edges: Edge[];
  readonly #transfer: TransferHandle;
  /** Asks the cache where the prompt would resume now. */
  readonly #resumable: () => number;

  constructor(path: StoredPath, edges: Edge[], transfer: TransferHandle, resumable: () => number) {
    this.#resumable = resumable;
    this.#path = path;
    this.#edges = edges;
    this.#transfer = transfer;
  }

  /**
   * Copies stored tokens into the cache. Resolves to the length up to which it then has the full layers'
   * tokens.
   */
  async restoreTokens(start: number, end: number): Promise<number> {
    const { chunkTokens, tokenGroups } = this.#path.format;
    const windowBytes =
      (end - start) * sum(tokenGroups.map((group) => (group.storage === 'window' ? group.unitBytes : 0)));
    const readChunk = async (begin: number): Promise<{ stop: number; parts: (Parts | undefined)[] }> => {
      const stop = Math.min(end, begin + chunkTokens);
      const read = async (group: NativeGroup): Promise<Parts | undefined> => {
        if (group.storage === 'full') return this.#readTokens(group, begin, stop);
        return (windowBytes <= EXTRA_BYTES && (await this.#readTokens(group, begin, stop))) || [];
      };
      return { stop, parts: await Promise.all(tokenGroups.map(read)) };
    };
    const reads: ReturnType<typeof readChunk>[] = [];
    let restored = start;
    try {
      for (let next = start; restored < end; ) {
        for (; next < end && reads.length < CHUNKS_READ_AHEAD; next += chunkTokens)
          reads.push(readChunk(next));
        const { stop, parts } = (await reads.shift()) ?? { stop: end, parts: [undefined] };
        if (
          !parts.every((part) => part !== undefined) ||
          !addon.importTokens(this.#transfer, restored, stop, parts)
        )
          break;
        restored = stop;
      }
    } finally {
      await Promise.allSettled(reads);
    }
    return restored;
  }

  /**
   * Restores the latest checkpoint in (`after`, `limit`] from which the prompt can resume, and then earlier
   * ones, up to `EXTRA_BYTES` of them.
   */
  async restoreCheckpoints(after: number, limit: number): Promise<void> {
    const { format } = this.#path;
    const { groups } = format;
    if (limit <= after || format.checkpointBytes(limit) === 0) return;
    let extraBytes: number | undefined;
    for await (const position of this.#candidates(after, limit)) {
      const bytes = format.checkpointBytes(position);
      if (bytes > (extraBytes ?? bytes)) return;
      const parts: Parts[] = [];
      for (const group of groups.toReversed()) {
        const found = await this.#readCheckpoint(group, position);
        if (found === undefined) break;
        parts.unshift(found);
      }
      if (parts.length < groups.length) continue;
      if (!addon.importCheckpoint(this.#transfer, position, parts, extraBytes === undefined)) {
        if (extraBytes === undefined) continue;
        return;
      }
      if (extraBytes !== undefined) extraBytes -= bytes;
      else if (this.#resumable() >= position) extraBytes = EXTRA_BYTES;
    }
  }

  /**
   * Positions to resume at, latest first. `limit` needs no checkpoint if the edges hold every window's tokens.
   * The others are the stored checkpoints.
   */
  async *#candidates(after: number, limit: number): AsyncGenerator<number> {
    const path = this.#path;
    const { chunkTokens } = path.format;
    yield limit;
    for (
      let start = path.chunkStart(limit - 1);
      start + chunkTokens > after + 1 && start >= 0 && !path.records.ended;
      start -= chunkTokens
    ) {
      const bits = await path.checkpointBits(start);
      for (
        let position = Math.min(limit, start + chunkTokens) - 1;
        position >= start && position > after;
        position--
      ) {
        if ((bits[(position - start) >> 3] ?? 0) & (1 << (position % 8))) yield position;
      }
    }
  }

  /** Empty if the cache has these tokens already, and undefined if the store lacks some of them. */
  async #readTokens(group: NativeGroup, begin: number, end: number): Promise<Parts | undefined> {
    if (addon.holds(this.#transfer, group.index, begin, end)) return [];
    const path = this.#path;
    const edges = this.#edges.filter((edge) => edge.begin < end && edge.end > begin);
    if ((edges[0]?.begin ?? end) > begin) return undefined;
    const read = async (edge: Edge): Promise<Uint8Array | undefined> => {
      const payload = await path.records.get(
        path.tokensKey(edge, group),
        (bytes) => bytes === edge.identities.length * group.unitBytes,
      );
      const offsetOf = (position: number): number => (position - edge.begin) * group.unitBytes;
      return payload?.subarray(offsetOf(Math.max(begin, edge.begin)), offsetOf(Math.min(end, edge.end)));
    };
    const parts = await Promise.all(edges.map(read));
    return parts.every((part) => part !== undefined) ? parts : undefined;
  }

  async #readCheckpoint(group: NativeGroup, position: number): Promise<Parts | undefined> {
    if (group.storage === 'full') return [];
    const path = this.#path;
    const fromEdges =
      group.storage === 'window' &&
      (await this.#readTokens(group, path.format.firstNeeded(group, position), position));
    if (fromEdges) return fromEdges;
    const parts: Parts = [];
    for (const { name, bytes } of path.format.partsOf(group, position)) {
      const part = await path.records.get(path.recordKeys.at(position, name), (found) => found === bytes);
      if (part === undefined) return undefined;
      parts.push(part);
    }
    return parts;
  }
}

/** Brings back what the store has of a prompt after its first `resumable` tokens. */
export async function restore(
  cache: CacheHandle,
  prompt: NativePrompt,
  path: StoredPath,
  resumable: number,
): Promise<void> {
  const windows = path.format.tokenGroups.filter(({ storage }) => storage === 'window');
  const start = path.chunkStart(
    Math.min(resumable, ...windows.map((group) => path.format.firstNeeded(group, resumable))),
  );
  const edges = await findEdges(path, start);
  const last = edges.at(-1);
  if (last === undefined || last.end <= resumable) return;

  // The last edge is restored whole, even past where the prompt differs from it, so that `open` can report
  // where the prompt diverged.
  const matched = last.end;
  last.end = last.begin + last.identities.length;
  const identities = new BigUint64Array(last.end);
  identities.set(path.recordKeys.identities.subarray(0, last.begin));
  identities.set(last.identities, last.begin);
  const transfer = addon.startTransfer(cache, prompt.scope, identities);
  try {
    const restorer = new Restorer(path, edges, transfer, () => addon.resumable(cache, prompt));
    const available = Math.min(await restorer.restoreTokens(start, last.end), matched);
    await restorer.restoreCheckpoints(resumable, addon.resumeLimit(prompt, available));
  } finally {
    addon.closeTransfer(transfer);
  }
}
