import { plainLayer } from '../decoder.js';
import { everyNthFull, type Family, SLIDING } from '../model.js';

export const gptOss: Family = {
  defaults: {
    hidden_size: 2880,
    num_hidden_layers: 36,
    num_attention_heads: 64,
    num_key_value_heads: 8,
    head_dim: 64,
    sliding_window: 128,
    max_position_embeddings: 131072,
    rope_theta: 1.5e5,
    rope_parameters: {
      rope_type: 'yarn',
      factor: 32,
      truncate: false,
      original_max_position_embeddings: 4096,
    },
  },
  pattern: (_config, index) => everyNthFull(index, 2, SLIDING),
  otherLayerTypes: [SLIDING],
  layer(model, index, type) {
    const layer = plainLayer(model, index, type);
    return { ...layer, sinks: model.weight(index, 'sinks', layer.queryHeads) };
  },
};
