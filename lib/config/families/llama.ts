import type { AttentionLayer } from '../../layer-types.js';
import {
  type Family,
  FULL,
  hasWindow,
  type LayerType,
  type Model,
  readAttention,
  SLIDING,
} from '../model.js';
import { commonRopeSource, readRope } from '../rope.js';

/** Grouped-query attention with one RoPE over whole heads, which other families build on. */
export function plainLayer({ config }: Model, _index: number, type: LayerType): AttentionLayer {
  const layer = readAttention(config, type);
  return { ...layer, rope: readRope(commonRopeSource(config), layer.keyDim) };
}

export const llama: Family = {
  defaults: {
    hidden_size: 4096,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    max_position_embeddings: 2048,
    rope_theta: 1e4,
  },
  pattern: () => FULL,
  layer: plainLayer,
};

export const mistral: Family = {
  defaults: {
    ...llama.defaults,
    num_key_value_heads: 8,
    max_position_embeddings: 131072,
    sliding_window: 4096,
  },
  pattern: (config) => (hasWindow(config) ? SLIDING : FULL),
  mixes: SLIDING,
  layer: plainLayer,
};
