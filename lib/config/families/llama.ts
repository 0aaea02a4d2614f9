// Llama and Mistral, and the two families that leave RoPE out of some layers.
import { decoder, slides, slidingIfSet, switchedWindows } from '../decoder.js';
import type { Fields } from '../fields.js';
import { CHUNKED, type Family, FULL, SLIDING } from '../model.js';

export const llama = decoder({});

export const mistral = decoder({
  defaults: { num_key_value_heads: 8, max_position_embeddings: 131072, sliding_window: 4096 },
  pattern: slidingIfSet,
  otherLayerTypes: [SLIDING],
});

/** Despite its name, `no_rope_layers` has 1 for a layer with RoPE. Some configs leave it empty. */
function hasRope(config: Fields, index: number): boolean {
  const listed = config.value('no_rope_layers') ?? [];
  if (Array.isArray(listed) && listed.length === 0) {
    return (index + 1) % config.count('no_rope_layer_interval') !== 0;
  }
  const [holder, item] = config.itemOf('no_rope_layers', index);
  return holder.count(item, 0, 1) === 1;
}

export const llama4 = decoder({
  defaults: {
    hidden_size: 5120,
    num_hidden_layers: 48,
    num_attention_heads: 40,
    num_key_value_heads: 8,
    head_dim: 128,
    attention_chunk_size: 8192,
    no_rope_layer_interval: 4,
    max_position_embeddings: 131072,
    rope_theta: 5e5,
  },
  pattern: (config, index) => (config.has('attention_chunk_size') && hasRope(config, index) ? CHUNKED : FULL),
  otherLayerTypes: [CHUNKED],
  rope: { layout: 'interleaved', stepped: true },
  hasRope,
});

export const smolLm3: Family = {
  defaults: {
    hidden_size: 2048,
    num_hidden_layers: 36,
    num_attention_heads: 16,
    num_key_value_heads: 4,
    no_rope_layer_interval: 4,
    max_position_embeddings: 32768,
    rope_theta: 2e6,
  },
  pattern: (config, index) => (slides(config) && !hasRope(config, index) ? SLIDING : FULL),
  otherLayerTypes: [SLIDING],
  layer: switchedWindows(decoder({ hasRope }).layer),
};
