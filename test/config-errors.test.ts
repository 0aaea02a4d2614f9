import { describe, expect, test } from 'vitest';
import { layersFromConfig } from '../lib/config/index.js';
import { PagewiseError } from '../lib/errors.js';
import { thrownBy } from './support/errors.js';

const model = (type, fields) => ({ model_type: type, num_hidden_layers: 2, ...fields });

const failure = (config, options) => thrownBy(() => layersFromConfig(config, options));

describe('what is not understood is refused by name', () => {
  const ahead = 'use_bidirectional_attention';
  const types = (type) => ({ layer_types: ['full_attention', type] });
  test.each([
    [
      'bloom',
      {},
      "config.model_type is 'bloom', which is not a known model type (cohere, cohere2, deepseek_v2,",
    ],
    ['constructor', {}, "config.model_type is 'constructor'"],
    ['gemma3', { text_config: { model_type: 'llama' } }, "config.text_config.model_type is 'llama'"],
    ['llama', { rope_scaling: { type: 'mrope' } }, "rope_scaling.type is 'mrope', which is not a known RoPE"],
    ['llama', { rope_scaling: { type: 'dynamic' } }, "'dynamic', whose frequencies change"],
    ['llama', { rope_parameters: { rope_type: 'longrope' } }, "'longrope', whose frequencies change"],
    ['llama', { rope_parameters: { full_attention: {} } }, 'config.rope_parameters.full_attention is'],
    ['llama', { partial_rotary_factor: 0.5 }, 'partial_rotary_factor is 0.5'],
    ['llama', { is_causal: false }, 'config.is_causal is false, so every token sees ahead'],
    ['llama', { per_layer_config: { 1: { head_dim: 64 } } }, 'config.per_layer_config.1.head_dim is 64'],
    ['llama', types('sliding_attention'), "config.layer_types[1] is 'sliding_attention'"],
    ['qwen3', types('chunked_attention'), "config.layer_types[1] is 'chunked_attention'"],
    ['qwen3_moe', types('sliding_attention'), "config.layer_types[1] is 'sliding_attention'"],
    ['qwen3_5_text', { dtype: 'int8' }, "config.dtype is 'int8'"],
    ['gemma2', types('linear_attention'), "config.layer_types[1] is 'linear_attention'"],
    ['gemma2', { [ahead]: true }, `config.${ahead} is true, so every token sees ahead`],
    ['gemma3_text', { [ahead]: true }, `config.${ahead} is true, so every token sees ahead`],
    ['gemma3_text', { attn_logit_softcapping: 50 }, 'config.attn_logit_softcapping is 50'],
    ['gemma3_text', { rope_parameters: { rope_theta: 1e6 } }, 'config.rope_parameters.rope_theta is'],
    ['gemma4_text', { [ahead]: 'all' }, `config.${ahead} is 'all', so every token sees ahead`],
    ['gemma4_text', { [ahead]: 'audio' }, `config.${ahead} is 'audio'`],
    ['gemma4_text', { rope_scaling: { type: 'linear', factor: 2 } }, 'config.rope_scaling is'],
    ['gemma4_text', { num_kv_shared_layers: 1 }, 'leaves layer 1 no full_attention layer to read'],
    ['gemma4_text', { per_layer_config: { 0: { sliding_window: 8 } } }, '0.sliding_window is 8'],
    ['gpt_oss', {}, 'layer 0 needs its learned sinks'],
  ])('%s with %j', (type, fields, message) => {
    const error = failure(model(type, fields));
    expect(error).toBeInstanceOf(PagewiseError);
    expect(error).toMatchObject({ code: 'UNSUPPORTED', message: expect.stringContaining(message) });
  });

  test('a learned tensor that only some layers have', () => {
    const weights = (layer) => (layer === 0 ? new Float32Array(64) : undefined);
    expect(failure(model('gpt_oss'), { weights })).toMatchObject({
      code: 'UNSUPPORTED',
      message: expect.stringContaining("options.weights(1, 'sinks')"),
    });
  });
});

describe('malformed values name the field, the expectation and the value', () => {
  const llama = (fields) => model('llama', fields);
  const llama3 = { rope_type: 'llama3', factor: 8, low_freq_factor: 4, high_freq_factor: 4 };

  test.each([
    [null, 'config must be an object, got null'],
    [[], 'config must be an object, got []'],
    ['{}', "config must be an object, got '{}'"],
    [{}, 'config.model_type must be a string, got undefined'],
    [{ model_type: 'gemma4' }, 'config.text_config must be an object, got undefined'],
    [llama({ num_hidden_layers: '2' }), "num_hidden_layers must be an integer from 1 to 4096, got '2'"],
    [llama({ layer_types: 'full' }), "layer_types must be an array of strings, got 'full'"],
    [llama({ layer_types: ['full_attention', 1] }), 'layer_types[1] must be a string, got 1'],
    [llama({ rope_scaling: 8 }), 'config.rope_scaling must be an object, got 8'],
    [
      llama({ rope_scaling: { type: 'yarn' } }),
      'rope_scaling.factor must be a positive number, got undefined',
    ],
    [model('qwen2', { use_sliding_window: 1 }), 'use_sliding_window must be a boolean, got 1'],
    [model('gemma2', { sliding_window: null }), 'must be set for sliding_attention layers, got null'],
  ])('TypeError for %j', (config, message) => {
    const error = failure(config);
    expect(error).toBeInstanceOf(TypeError);
    expect(error.message).toContain(message);
  });

  test.each([
    [
      llama({ num_hidden_layers: 1e9 }),
      'num_hidden_layers must be an integer from 1 to 4096, got 1000000000',
    ],
    [llama({ num_attention_heads: 1.5 }), 'num_attention_heads must be an integer from 1 to'],
    [llama({ num_key_value_heads: 5 }), 'must be a divisor of num_attention_heads (32), got 5'],
    [llama({ head_dim: 63 }), 'head_dim must be an even integer from 2 to 1024, got 63'],
    [llama({ hidden_size: 16 }), 'hidden_size must be 32 heads of an even size up to 1024, got 16'],
    [llama({ rope_theta: Infinity }), 'config.rope_theta must be a number above 1, got Infinity'],
    [llama({ rope_scaling: llama3 }), 'high_freq_factor must be above low_freq_factor (4), got 4'],
    [llama({ layer_types: [] }), 'layer_types.length must be num_hidden_layers (2), got 0'],
    [model('mistral', { sliding_window: 0 }), 'sliding_window must be an integer from 1 to'],
    [
      model('qwen2', { layer_types: ['sliding_attention', 'full_attention'] }),
      'use_sliding_window must be true',
    ],
    [model('gemma4_text', { per_layer_config: { 2: {} } }), "must be a layer index below 2, got '2'"],
    [model('gemma4_text', { num_kv_shared_layers: 3 }), 'must be an integer from 0 to 2, got 3'],
    [{ model_type: 'qwen3_5_text', partial_rotary_factor: 0.1 }, 'that is whole pairs, got 0.1'],
    [{ model_type: 'gemma4', text_config: { head_dim: -2 } }, 'config.text_config.head_dim must be'],
  ])('RangeError for %j', (config, message) => {
    const error = failure(config);
    expect(error).toBeInstanceOf(RangeError);
    expect(error.message).toContain(message);
  });

  test.each([
    [null, TypeError, 'options must be an object, got null'],
    [{ weight: () => undefined }, TypeError, "options has the unknown field 'weight'"],
    [{ weights: 3 }, TypeError, 'options.weights must be a function, got 3'],
    [{ weights: () => [1] }, TypeError, "options.weights(0, 'sinks') must be a Float32Array, got [ 1 ]"],
    [{ weights: () => new Float32Array(3) }, RangeError, "(0, 'sinks').length must be 64, got 3"],
  ])('options %#', (options, type, message) => {
    const error = failure(model('gpt_oss'), options);
    expect(error).toBeInstanceOf(type);
    expect(error.message).toContain(message);
  });
});
