import type { Fields } from '../fields.js';
import { everyNthFull, type Family, FULL, readAttention, readHeadDim, SLIDING } from '../model.js';
import { readRope, ropeByLayerType } from '../rope.js';

const ROTARY_SHARE = 0.334;

/** transformers hard-codes what these published fields describe, so a config must agree with it. */
function checkFixedFields(config: Fields, index: number, sliding: boolean, rope: Fields): void {
  config.assume(sliding ? 'swa_rope_theta' : 'rope_theta', rope.value('rope_theta'));
  config.assume('partial_rotary_factor', rope.value('partial_rotary_factor'));
  config.assume('rope_scaling', null);
  config.assume('swa_num_attention_heads', config.value('num_attention_heads'));
  config.assume('swa_num_key_value_heads', 2 * config.count('num_key_value_heads'));
  config.assume('swa_head_dim', config.value('head_dim'));
  config.assume('swa_v_head_dim', config.value('v_head_dim'));
  config.assume('add_swa_attention_sink_bias', true);
  config.assume('add_full_attention_sink_bias', false);
  if (config.has('hybrid_layer_pattern')) {
    const [holder, item] = config.itemOf('hybrid_layer_pattern', index);
    holder.assume(item, sliding ? 1 : 0);
  }
}

/** Sliding layers have sinks and twice the KV heads. */
export const mimoV2Flash: Family = {
  defaults: {
    hidden_size: 4096,
    num_hidden_layers: 48,
    num_attention_heads: 64,
    num_key_value_heads: 4,
    head_dim: 192,
    v_head_dim: 128,
    sliding_window: 129,
    max_position_embeddings: 131072,
    rope_parameters: { [FULL]: { rope_theta: 5e6 }, [SLIDING]: { rope_theta: 1e4 } },
  },
  pattern: (_config, index) => (index === 0 ? FULL : everyNthFull(index, 6, SLIDING)),
  otherLayerTypes: [SLIDING],
  layer({ config, weight }, index, type) {
    const parameters = ropeByLayerType(config)
      .section(type)
      .withDefaults({ partial_rotary_factor: ROTARY_SHARE });
    checkFixedFields(config, index, type === SLIDING, parameters);
    const base = readAttention(config, type);
    const layer = {
      ...base,
      valueDim: readHeadDim(config, 'v_head_dim'),
      rope: readRope({ config, parameters }, base.keyDim, { partial: true }),
    };
    if (type === FULL) return layer;

    const kvHeads = 2 * layer.kvHeads;
    if (layer.queryHeads % kvHeads !== 0) {
      throw config.outOfRange(
        'num_key_value_heads',
        `half a divisor of num_attention_heads (${layer.queryHeads})`,
      );
    }
    return {
      ...layer,
      kvHeads,
      // This field takes precedence, and its window does not count the query's own token.
      ...(config.has('sliding_window_size') && { window: config.count('sliding_window_size') + 1 }),
      sinks: weight(index, 'sinks', layer.queryHeads),
    };
  },
};
