import { MAX_HEAD_DIM } from '../../checks.js';
import { type Family, FULL, readHeadDim } from '../model.js';
import { commonRopeSource, logitGain, readRope } from '../rope.js';

/** Absorbed MLA: all heads read one row per token, the latents followed by the rotary columns. */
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
  layer({ config }) {
    const rotary = readHeadDim(config, 'qk_rope_head_dim');
    const latents = config.count('kv_lora_rank', 1, MAX_HEAD_DIM - rotary);
    const source = commonRopeSource(config);
    // `rope_interleave` describes the weights. transformers caches split halves either way.
    const rope = readRope(source, rotary, { offset: latents });
    return {
      queryHeads: config.count('num_attention_heads'),
      kvHeads: 1,
      keyDim: latents + rotary,
      valueDim: latents,
      // Absorbing leaves the logits as they were, so the scale is that of the expanded head.
      scale: logitGain(source) / Math.sqrt(config.count('qk_nope_head_dim', 0) + rotary),
      valueInKey: true,
      rope,
    };
  },
};

export const deepseekV32: Family = {
  ...deepseekV3,
  defaults: {
    ...deepseekV3.defaults,
    max_position_embeddings: 163840,
    index_n_heads: 64,
    index_head_dim: 128,
    index_topk: 2048,
  },
  fullAliases: ['deepseek_sparse_attention', 'indexed_attention'],
  layer(model, index, type) {
    const { config } = model;
    const shape = { heads: config.count('index_n_heads'), dim: readHeadDim(config, 'index_head_dim') };
    return {
      ...deepseekV3.layer(model, index, type),
      indexer: { kind: 'dsa', ...shape, topK: config.count('index_topk') },
    };
  },
};
