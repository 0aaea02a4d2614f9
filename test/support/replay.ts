import { type AttentionLayer, type CacheOptions, KvCache } from '../../lib/index.js';
import type { Case } from './cases.js';
import { concat, relativeError, sliceTokens } from './numbers.js';

/** Feeds a recorded sequence through a cache in chunks of these sizes in turn. Returns each layer's error. */
export function replay(recorded: Case<'attention'>, options: Omit<CacheOptions, 'layers'>, chunks: number[]) {
  const { layers: described, tokens } = recorded.description;
  const tensor = (index: number, name: string) =>
    recorded.tensor(`layer.${index}.${name}`).data as Float32Array;
  const layers = described.map(({ index, sinks, sharesKvWith, moduleOutputError: _, ...shape }) => ({
    ...shape,
    sinks: sinks ? tensor(index, 'sinks') : undefined,
    sharesKvWith:
      sharesKvWith === undefined ? undefined : described.findIndex((other) => other.index === sharesKvWith),
  })) as AttentionLayer[];
  const cache = new KvCache({ ...options, layers });
  const sequence = cache.open(Array.from({ length: tokens }, (_, i) => i));
  const runs = described.map((layer) => ({ ...layer, outputs: [] as Float32Array[] }));
  for (let turn = 0; sequence.length < tokens; turn++) {
    const start = sequence.length;
    const chunk = sequence.nextChunk(chunks[turn % chunks.length] ?? 1);
    const step = cache.begin([{ sequence, tokens: chunk }]);
    for (const [n, { index, sharesKvWith, valueInKey, outputs }] of runs.entries()) {
      const part = (name: string) => sliceTokens(tensor(index, name), tokens, start, start + chunk.length);
      const stored = sharesKvWith === undefined && { k: part('k'), v: valueInKey ? undefined : part('v') };
      outputs.push(step.attendSync(n, { q: part('q'), ...stored }));
    }
    step.commit();
  }
  cache.close();
  return runs.map(({ index, outputs }) => relativeError(concat(outputs), tensor(index, 'out')));
}
