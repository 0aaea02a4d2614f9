// Families with multi-head latent attention: DeepSeek, and the GLM and Kimi models that follow it.
import { MAX_HEAD_DIM } from '../../checks.js';
import type { AttentionLayer, DsaIndexer, Rope } from '../../layer-types.js';
import type { Fields } from '../fields.js';
import { type Family, FULL, LINEAR, type Model, readHeadDim } from '../model.js';
import { commonRopeSource, logitGain, readRope } from '../rope.js';
import { recurrentLayer } from '../state.js';

/** Absorbed MLA: all heads read one row per token, the latents followed by the rotary columns. */
function latentLayer(config: Fields, gain = 1) {
  const rotary = readHeadDim(config, 'qk_rope_head_dim');
  const latents = config.count('kv_lora_rank', 1, MAX_HEAD_DIM - rotary);
  return {
    queryHeads: config.count('num_attention_heads'),
    kvHeads: 1,
    keyDim: latents + rotary,
    valueDim: latents,
    // Absorbing leaves the logits as they were, so the scale is that of the expanded head.
    scale: gain / Math.sqrt(config.count('qk_nope_head_dim', 0) + rotary),
    valueInKey: true,
  };
}

/** `rope_interleave` describes the weights. From V3 on, transformers caches split halves either way. */
function rotaryLatentLayer(config: Fields, layout: Rope['layout'] = 'half'): AttentionLayer {
  const source = commonRopeSource(config);
  const { keyDim, valueDim } = latentLayer(config);
  const rope = readRope(source, keyDim - valueDim, { offset: valueDim, layout });
  return { ...latentLayer(config, logitGain(source)), rope };
}

export const deepseekV3: Family = {
  defaults: {
    num_hidden_layers: 61,
    num_attention_heads: 128,
    kv_lora_rank: 512,
    qk_nope_head_dim: 128,
    qk_rope_head_dim: 64,
    max_position_embeddings: 4096,
    rope_theta: 1e4,
  },
  pattern: () => FULL,
  layer: ({ config }) => rotaryLatentLayer(config),
};

export const deepseekV2: Family = {
  ...deepseekV3,
  defaults: {
    ...deepseekV3.defaults,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    max_position_embeddings: 2048,
  },
  layer: ({ config }) => rotaryLatentLayer(config, 'interleaved'),
};

const GLM_DEFAULTS = { ...deepseekV3.defaults, qk_nope_head_dim: 192, max_position_embeddings: 202752 };

export const glm4MoeLite: Family = {
  ...deepseekV3,
  defaults: { ...GLM_DEFAULTS, num_hidden_layers: 47, num_attention_heads: 20 },
};

const readDsa = (config: Fields): DsaIndexer => ({
  kind: 'dsa',
  heads: config.count('index_n_heads'),
  dim: readHeadDim(config, 'index_head_dim'),
  topK: config.count('index_topk'),
});

const DSA_DEFAULTS = { index_head_dim: 128, index_topk: 2048 };

export const deepseekV32: Family = {
  ...deepseekV3,
  defaults: { ...deepseekV3.defaults, ...DSA_DEFAULTS, max_position_embeddings: 163840, index_n_heads: 64 },
  layerTypeAliases: { deepseek_sparse_attention: FULL, indexed_attention: FULL },
  layer: ({ config }) => ({ ...rotaryLatentLayer(config), indexer: readDsa(config) }),
};

/** A layer without an indexer attends to the keys that the last indexer before it selected. */
function hasIndexer(config: Fields, index: number): boolean {
  const list = ['indexer_types', 'index_topk_pattern'].find((name) => config.has(name));
  if (!list) {
    const sinceOffset = Math.max(index + 1 - config.count('index_skip_topk_offset', 0), 0);
    const selects = sinceOffset % Math.max(config.count('index_topk_freq', 0), 1) === 0;
    if (selects || index > 0) return selects;
    throw config.outOfRange('index_skip_topk_offset', 'at least 1, so that layer 0 has an indexer');
  }
  const [holder, item] = config.itemOf(list, index);
  const selects = holder.choice(item, 'indexer type', { full: true, shared: false, F: true, S: false });
  if (selects || index > 0) return selects;
  throw holder.outOfRange(item, 'an indexer of its own, since no layer comes before it');
}

export const glm5: Family = {
  ...deepseekV32,
  defaults: {
    ...GLM_DEFAULTS,
    ...DSA_DEFAULTS,
    num_hidden_layers: 78,
    num_attention_heads: 64,
    index_n_heads: 32,
    index_topk_freq: 1,
    index_skip_topk_offset: 2,
  },
  layer: ({ config }, index) => ({
    ...rotaryLatentLayer(config),
    ...(hasIndexer(config, index) ? { indexer: readDsa(config) } : { sparse: true }),
  }),
};

/** A square matrix for each head, and the last inputs of the convolution over q, k and v. */
function kimiDeltaState(model: Model) {
  const { config } = model;
  // Published configs nest these fields, and that spelling comes first.
  const nested = config.optionalSection('linear_attn_config');
  const read = (name: string, savedName: string) =>
    nested.has(name) ? nested.count(name) : config.count(savedName);
  const dim = read('head_dim', 'linear_head_dim');
  const channels = read('num_heads', 'linear_num_heads') * dim;
  return recurrentLayer(
    model,
    channels * dim,
    3 * channels * read('short_conv_kernel_size', 'linear_conv_kernel_dim'),
  );
}

export const kimiLinear: Family = {
  defaults: {
    ...deepseekV3.defaults,
    num_hidden_layers: 27,
    num_attention_heads: 32,
    linear_head_dim: 128,
    linear_num_heads: 32,
    linear_conv_kernel_dim: 4,
  },
  pattern(config, index) {
    const nested = config.optionalSection('linear_attn_config');
    if (!nested.has('full_attn_layers') || !nested.has('kda_layers')) {
      return index > 0 && index % 4 === 0 ? FULL : LINEAR;
    }
    const lists = (name: string) =>
      nested.counts(name, config.count('num_hidden_layers')).includes(index + 1);
    const recurrent = lists('kda_layers');
    if (recurrent !== lists('full_attn_layers')) return recurrent ? LINEAR : FULL;
    throw nested.outOfRange('kda_layers', 'the layers, from 1, that full_attn_layers leaves out');
  },
  otherLayerTypes: [LINEAR],
  layer(model, _index, type) {
    model.config.assume('mla_use_nope', true);
    return type === LINEAR ? kimiDeltaState(model) : latentLayer(model.config);
  },
};
