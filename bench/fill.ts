import { normals } from '../lib/bench/random.js';
import type { KvCache, Layer, Sequence, Tokens } from '../lib/index.js';

/** Adds tokens to a sequence, storing random keys and values without attending. */
export function store(cache: KvCache, layers: readonly Layer[], sequence: Sequence, tokens: Tokens): void {
  const step = cache.begin([{ sequence, tokens }]);
  for (const [index, layer] of layers.entries()) {
    if ('stateBytes' in layer) {
      step.state(index, 0);
    } else if (layer.sharesKvWith === undefined) {
      const { kvHeads, keyDim, valueDim = keyDim } = layer;
      step.store(index, {
        k: normals(tokens.length * kvHeads * keyDim),
        v: layer.valueInKey ? undefined : normals(tokens.length * kvHeads * valueDim),
        index: layer.indexer && { k: normals(tokens.length * layer.indexer.dim) },
      });
    }
  }
  step.commit();
}

export function storePrompt(cache: KvCache, layers: readonly Layer[], sequence: Sequence): void {
  for (let tokens = sequence.nextChunk(512); tokens.length > 0; tokens = sequence.nextChunk(512)) {
    store(cache, layers, sequence, tokens);
  }
}
