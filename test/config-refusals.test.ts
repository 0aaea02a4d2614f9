// What single families refuse. config-errors.test.ts has the checks that all of them share.
import { expect, test } from 'vitest';
import { layersFromConfig } from '../lib/config/index.js';
import { thrownBy } from './support/errors.js';

const failure = (type, fields) =>
  thrownBy(() => layersFromConfig({ model_type: type, ...fields }, { weights: () => new Float32Array(64) }));

test.each([
  ['deepseek_v4', {}, 'compressed blocks in one softmax'],
  ['minimax_m3', {}, 'selects blocks for each KV head'],
  ['chatglm', {}, 'transformers does not implement'],
  ['paligemma', { text_config: { model_type: 'gemma2' } }, 'pass its text_config if'],
  ['mistral3', { text_config: { model_type: 'gemma2' } }, 'known only with mistral or ministral3'],
  ['phi3', { rope_scaling: { type: 'dynamic' } }, "'dynamic', whose frequencies change"],
  ['gemma3n_text', { use_bidirectional_attention: true }, 'so every token sees ahead'],
  ['gpt2', { head_dim: 32 }, 'config.head_dim is 32, but transformers ignores it and takes 64'],
  ['olmo3', { rope_theta: 1e6 }, 'config.rope_theta is 1000000, but transformers ignores it'],
  [
    'granitemoehybrid',
    { layer_types: Array(32).fill('attention'), position_embedding_type: 'alibi' },
    'alibi',
  ],
  ['nemotron_h', { hybrid_override_pattern: 'M?' }, "config.hybrid_override_pattern[1] is '?'"],
  ['nemotron_h', { attention_head_dim: 64 }, 'config.attention_head_dim is 64'],
  ['nemotron_h', { hybrid_override_pattern: 'M*', num_hidden_layers: 3 }, 'config.num_hidden_layers is 3'],
  ['kimi_linear', { mla_use_nope: false }, 'config.mla_use_nope is false'],
  ['glm_moe_dsa', { indexer_types: ['full', 'half'] }, "config.indexer_types[1] is 'half'"],
  ['mimo_v2_flash', { swa_num_key_value_heads: 4 }, 'config.swa_num_key_value_heads is 4'],
  ['mimo_v2_flash', { swa_rope_theta: 5e4 }, 'config.swa_rope_theta is 50000'],
  ['mimo_v2_flash', { hybrid_layer_pattern: [0, 0] }, 'config.hybrid_layer_pattern[1] is 0'],
  ['step3p5', { rope_theta: [1e4, 1e6] }, 'config.rope_theta[1] is 1000000'],
])('%s with %j is unsupported', (type, fields, message) => {
  expect(failure(type, fields)).toMatchObject({
    code: 'UNSUPPORTED',
    message: expect.stringContaining(message),
  });
});

const slidingLayer = { num_hidden_layers: 1, layer_types: ['sliding_attention'], sliding_window: 8 };

test.each([
  ['gpt2', { n_layer: '2' }, TypeError, 'config.n_layer must be an integer'],
  [
    'gpt2',
    { n_head: 4, num_attention_heads: 8 },
    RangeError,
    'n_head must be equal to num_attention_heads (8)',
  ],
  ['llama4_text', { no_rope_layers: 1 }, TypeError, 'config.no_rope_layers must be a list'],
  ['llama4_text', { no_rope_layers: [1] }, RangeError, 'no_rope_layers must be a list that reaches layer 1'],
  [
    'llama4_text',
    { no_rope_layers: [2] },
    RangeError,
    'config.no_rope_layers[0] must be an integer from 0 to 1',
  ],
  ['llama4_text', { attention_chunk_size: 0 }, RangeError, 'config.attention_chunk_size must be'],
  ['smollm3', slidingLayer, RangeError, 'config.use_sliding_window must be true'],
  ['minimax_m2', { rotary_dim: 256 }, RangeError, 'config.rotary_dim must be an integer from 2 to 128'],
  ['lfm2', { full_attn_idxs: [-1] }, RangeError, 'config.full_attn_idxs[0] must be'],
  ['lfm2_moe', {}, TypeError, 'config.layer_types must be an array of strings'],
  ['nemotron_h', { ssm_state_size: 0 }, RangeError, 'config.ssm_state_size must be'],
  [
    'glm_moe_dsa',
    { index_topk_pattern: 'SF' },
    RangeError,
    'index_topk_pattern[0] must be an indexer of its own',
  ],
  ['glm_moe_dsa', { index_topk_freq: 2, index_skip_topk_offset: 0 }, RangeError, 'layer 0 has an indexer'],
  [
    'kimi_linear',
    { linear_attn_config: { kda_layers: [1], full_attn_layers: [3] } },
    RangeError,
    'kda_layers must be',
  ],
  ['mimo_v2_flash', { num_key_value_heads: 64 }, RangeError, 'num_key_value_heads must be half a divisor'],
  [
    'step3p5',
    { ...slidingLayer, num_sliding_attention_heads: 12 },
    RangeError,
    'num_sliding_attention_heads must be',
  ],
])('%s with %j is malformed', (type, fields, kind, message) => {
  const error = failure(type, fields);
  expect(error).toBeInstanceOf(kind);
  expect(error.message).toContain(message);
});
