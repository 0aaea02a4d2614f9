import type { CacheHandle, NativeGroup, NativePrompt, TransferHandle } from '../../binding.js';
import { addon } from '../addon.js';
import type { Segment, StoredPath } from './stored-path.js';

// Beside what the prompt needs, this much of its older windows and checkpoints comes back, for later edits.
const EXTRA_BYTES = 2 ** 26;
const CHUNKS_READ_AHEAD = 4;
const MOST_CHUNKS_LOOKED_UP = 32;

type Parts = Uint8Array[];

const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);

/** The segments from `start` to where the store and the path part. */
async function findSegments(path: StoredPath, start: number): Promise<Segment[]> {
  const { chunkTokens } = path.format;
  const chunks: Segment[][] = [];
  // Most prompts have nothing stored, so the first question is about one chunk.
  for (let count = 1; ; count = Math.min(2 * count, MOST_CHUNKS_LOOKED_UP)) {
    const starts = Array.from({ length: count }, (_, i) => start + (chunks.length + i) * chunkTokens);
    for (const segments of await Promise.all(starts.map((begin) => path.segmentsFrom(begin)))) {
      if (segments.length > 0) chunks.push(segments);
      if (segments.at(-1)?.end !== (segments[0]?.begin ?? 0) + chunkTokens) return chunks.flat();
    }
  }
}

class Restorer {
  readonly #path: StoredPath;
  readonly #segments: Segment[];
  readonly #transfer: TransferHandle;
  /** Asks the cache where the prompt would resume now. */
  readonly #resumable: () => number;

  constructor(path: StoredPath, segments: Segment[], transfer: TransferHandle, resumable: () => number) {
    this.#resumable = resumable;
    this.#path = path;
    this.#segments = segments;
    this.#transfer = transfer;
  }

  /** Resolves to how far the cache then has the full layers' tokens. */
  async bringTokens(start: number, end: number): Promise<number> {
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
    let brought = start;
    try {
      for (let next = start; brought < end; ) {
        for (; next < end && reads.length < CHUNKS_READ_AHEAD; next += chunkTokens)
          reads.push(readChunk(next));
        const { stop, parts } = (await reads.shift()) ?? { stop: end, parts: [undefined] };
        if (
          !parts.every((part) => part !== undefined) ||
          !addon.importTokens(this.#transfer, brought, stop, parts)
        )
          break;
        brought = stop;
      }
    } finally {
      await Promise.allSettled(reads);
    }
    return brought;
  }

  /** Brings the latest checkpoint in (`after`, `limit`] that the cache resumes from, and then earlier ones as extras. */
  async bringCheckpoints(after: number, limit: number): Promise<void> {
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

  /** The limit itself, for which the segments may have all that is needed, and then the stored checkpoints. */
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

  /** Empty if the cache has these tokens, and undefined if the store has not. */
  async #readTokens(group: NativeGroup, begin: number, end: number): Promise<Parts | undefined> {
    if (addon.holds(this.#transfer, group.index, begin, end)) return [];
    const path = this.#path;
    const segments = this.#segments.filter((segment) => segment.begin < end && segment.end > begin);
    if ((segments[0]?.begin ?? end) > begin) return undefined;
    const read = async (segment: Segment): Promise<Uint8Array | undefined> => {
      const payload = await path.records.get(
        path.tokensKey(segment, group),
        (bytes) => bytes === segment.keys.length * group.unitBytes,
      );
      const offsetOf = (position: number): number => (position - segment.begin) * group.unitBytes;
      return payload?.subarray(
        offsetOf(Math.max(begin, segment.begin)),
        offsetOf(Math.min(end, segment.end)),
      );
    };
    const parts = await Promise.all(segments.map(read));
    return parts.every((part) => part !== undefined) ? parts : undefined;
  }

  async #readCheckpoint(group: NativeGroup, position: number): Promise<Parts | undefined> {
    if (group.storage === 'full') return [];
    const path = this.#path;
    const fromSegments =
      group.storage === 'window' &&
      (await this.#readTokens(group, path.format.firstNeeded(group, position), position));
    if (fromSegments) return fromSegments;
    const parts: Parts = [];
    for (const { name, bytes } of path.format.partsOf(group, position)) {
      const part = await path.records.get(path.addresses.at(position, name), (found) => found === bytes);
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
  const segments = await findSegments(path, start);
  const last = segments.at(-1);
  if (last === undefined || last.end <= resumable) return;

  // The last segment comes whole, so that the cache sees where the prompt differs from it.
  const matched = last.end;
  last.end = last.begin + last.keys.length;
  const keys = new BigUint64Array(last.end);
  keys.set(path.addresses.keys.subarray(0, last.begin));
  keys.set(last.keys, last.begin);
  const transfer = addon.startTransfer(cache, prompt.scope, keys);
  try {
    const restorer = new Restorer(path, segments, transfer, () => addon.resumable(cache, prompt));
    const available = Math.min(await restorer.bringTokens(start, last.end), matched);
    await restorer.bringCheckpoints(resumable, addon.resumeLimit(prompt, available));
  } finally {
    addon.closeTransfer(transfer);
  }
}
