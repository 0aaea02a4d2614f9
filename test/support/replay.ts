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
  const outputs = layers.map(() => []);
  for (let turn = 0; sequence.length < tokens; turn++) {
    const start = sequence.length;
    const chunk = sequence.nextChunk(chunks[turn % chunks.length]);
    const step = cache.begin([{ sequence, tokens: chunk }]);
    layers.forEach(({ sharesKvWith, valueInKey }, n) => {
      const part = (name: string) =>
        sliceTokens(tensor(described[n].index, name), tokens, start, start + chunk.length);
      const stores = sharesKvWith === undefined;
      outputs[n].push(
        step.attendSync(n, {
          q: part('q'),
          k: stores ? part('k') : undefined,
          v: stores && !valueInKey ? part('v') : undefined,
        }),
      );
    });
    step.commit();
  }
  cache.close();
  return outputs.map((parts, n) => relativeError(concat(parts), tensor(described[n].index, 'out')));
}
