// The families that are grouped-query attention throughout, by `model_type`. Each row gives only what
// differs from Llama.
import { type FamilyRow, slidingIfSet } from '../decoder.js';
import type { Fields } from '../fields.js';
import { everyNthFull, readHeadDim, SLIDING } from '../model.js';
import { commonRopeSource, layerRopeSource, ropeTypeOf } from '../rope.js';

/** `kvHeads` is left out where its default is the number of query heads. */
const shape = (layers: number, width: number, heads: number, kvHeads?: number, headDim?: number) => ({
  num_hidden_layers: layers,
  hidden_size: width,
  num_attention_heads: heads,
  num_key_value_heads: kvHeads,
  head_dim: headDim,
});

const context = (positions: number, theta = 1e4) => ({
  max_position_embeddings: positions,
  rope_theta: theta,
});

/**
 * LongRoPE has one table of frequencies for short sequences and one for long ones. Attention is the same
 * with either, but a shift cannot know which one the keys carry, so such a layer gets no `rope`.
 */
const unlessRopeIs =
  (...types: string[]) =>
  (config: Fields) =>
    !types.includes(ropeTypeOf(commonRopeSource(config).parameters));

const mixtral: FamilyRow = {
  defaults: { ...shape(32, 4096, 32, 8), ...context(131072, 1e6) },
  pattern: slidingIfSet,
};
const granite: FamilyRow = {
  defaults: { attention_multiplier: 1 },
  scale: (config) => config.positive('attention_multiplier'),
};
const glm: FamilyRow = {
  defaults: { ...shape(40, 4096, 32, 2, 128), ...context(131072), partial_rotary_factor: 0.5 },
  rope: { partial: true, layout: 'interleaved' },
};

const OLMO3_THETA = 5e5;

export const ROWS: Readonly<Record<string, FamilyRow>> = {
  cohere: { defaults: { ...shape(40, 8192, 64), ...context(8192, 5e5) }, rope: { layout: 'interleaved' } },
  cohere2: {
    defaults: { ...shape(40, 8192, 64), ...context(8192), sliding_window: 4096, sliding_window_pattern: 4 },
    pattern: (config, index) => everyNthFull(index, config.count('sliding_window_pattern'), SLIDING),
    otherLayerTypes: [SLIDING],
    rope: { layout: 'interleaved' },
    hasRope: (_config, _index, type) => type === SLIDING,
  },
  glm,
  glm4: glm,
  glm4_moe: {
    defaults: { ...shape(46, 4096, 96, 8), ...context(131072), partial_rotary_factor: 0.5 },
    rope: { partial: true },
  },
  gpt2: {
    defaults: { ...shape(12, 768, 12), scale_attn_weights: true },
    fieldAliases: { num_hidden_layers: 'n_layer', hidden_size: 'n_embd', num_attention_heads: 'n_head' },
    ignoresHeadDim: true,
    hasRope: () => false,
    scale: (config, index, headDim) =>
      (config.flag('scale_attn_weights') ? 1 / Math.sqrt(headDim) : 1) /
      (config.flag('scale_attn_by_inverse_layer_idx') ? index + 1 : 1),
  },
  granite,
  granitemoe: granite,
  minimax_m2: {
    defaults: { ...shape(62, 3072, 48, 8, 128), ...context(196608, 5e6) },
    derived(config) {
      if (!config.has('rotary_dim')) return {};
      const headDim = readHeadDim(config, 'head_dim');
      return { partial_rotary_factor: config.count('rotary_dim', 2, headDim) / headDim };
    },
    rope: { partial: true },
  },
  ministral3: {
    defaults: {
      ...shape(34, 4096, 32, 8, 128),
      ...context(262144),
      rope_parameters: {
        rope_type: 'yarn',
        rope_theta: 1e6,
        factor: 16,
        original_max_position_embeddings: 16384,
      },
    },
    pattern: slidingIfSet,
  },
  mixtral,
  olmo: {},
  olmo2: {},
  olmo3: {
    defaults: { rope_theta: OLMO3_THETA, sliding_window: 4096 },
    pattern: (_config, index) => everyNthFull(index, 4, SLIDING),
    otherLayerTypes: [SLIDING],
    ropeSource(config, type) {
      // transformers gives `rope_theta` to the global layers only, and the default to the sliding ones.
      if (type === SLIDING) config.assume('rope_theta', OLMO3_THETA);
      return layerRopeSource(config, type, 'rope_theta');
    },
  },
  olmoe: { defaults: { ...shape(16, 2048, 16), ...context(4096) } },
  phi: { defaults: { ...shape(24, 2048, 32), partial_rotary_factor: 0.5 }, rope: { partial: true } },
  phi3: {
    defaults: { ...shape(32, 3072, 32), ...context(4096), original_max_position_embeddings: 4096 },
    pattern: slidingIfSet,
    rope: { partial: true },
    // Early Phi-3 configs call LongRoPE by the other two names.
    hasRope: unlessRopeIs('longrope', 'su', 'yarn'),
  },
  phimoe: { ...mixtral, hasRope: unlessRopeIs('longrope') },
  qwen3_vl_moe_text: { defaults: { ...shape(24, 2048, 16, 16), ...context(128000, 5e5) } },
  qwen3_vl_text: { defaults: { ...shape(32, 4096, 32, 32, 128), ...context(128000, 5e5) } },
};
