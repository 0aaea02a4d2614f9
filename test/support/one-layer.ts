// Runs a cache of one layer on tensors that are known in advance.
import type { KvCache } from '../../lib/index.js';
import { normals, sliceTokens } from './numbers.js';

export const ids = (tokens: number) => Array.from({ length: tokens }, (_, i) => i);

export function tensorsOf(
  { queryHeads, kvHeads, keyDim, valueDim = keyDim, valueInKey, indexer },
  tokens: number,
  seed = 0,
) {
  const index = indexer && {
    q: normals(tokens * indexer.heads * indexer.dim, seed + 4),
    k: normals(tokens * indexer.dim, seed + 5),
    weights: indexer.kind === 'dsa' ? normals(tokens * indexer.heads, seed + 6) : undefined,
  };
  const v = valueInKey ? undefined : normals(tokens * kvHeads * valueDim, seed + 3);
  return {
    q: normals(tokens * queryHeads * keyDim, seed + 1),
    k: normals(tokens * kvHeads * keyDim, seed + 2),
    v,
    index,
  };
}

/** Every tensor's tokens in these ranges, one range after another. */
export function gather(tensors, tokens: number, ranges: number[][]) {
  if (tensors === undefined) return undefined;
  if (!ArrayBuffer.isView(tensors)) {
    return Object.fromEntries(
      Object.entries(tensors).map(([name, tensor]) => [name, gather(tensor, tokens, ranges)]),
    );
  }
  return tensors.constructor.from(
    ranges.flatMap(([start, end]) => [...sliceTokens(tensors, tokens, start, end)]),
  );
}

/** Takes each sequence on by so many tokens. */
export function step(cache: KvCache, tensors, tokens: number, rows: [sequence, number][], extra = {}) {
  const ranges = rows.map(([sequence, count]) => [
    sequence.length,
    Math.min(tokens, sequence.length + count),
  ]);
  const running = cache.begin(
    rows.map(([sequence, count]) => ({ sequence, tokens: sequence.nextChunk(count) })),
  );
  const out = running.attendSync(0, { ...gather(tensors, tokens, ranges), ...extra });
  running.commit();
  return { out, ranges };
}
