import { KvCache } from '../../lib/index.js';
import { store, storePrompt } from '../fill.js';
import type { Layout } from './layouts.js';
import { type Request, tokensOf } from './request.js';

/** The prompt tokens that pagewise computes. */
export function computedByPagewise(requests: Request[], { layers }: Layout, maxBytes: number): number {
  using cache = new KvCache({ layers, maxBytes, threads: 1 });
  let computed = 0;
  for (const { prompt, marks, reply } of requests) {
    const tokens = tokensOf(prompt);
    using sequence = cache.open(tokens, { checkpoints: marks });
    computed += tokens.length - sequence.length;
    storePrompt(cache, layers, sequence);
    store(cache, layers, sequence, tokensOf(reply));
  }
  cache.audit();
  return computed;
}
