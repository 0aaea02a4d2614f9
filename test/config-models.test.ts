import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { layersFromConfig } from '../lib/config/index.js';

const FULL = 'full_attention';
const SLIDING = 'sliding_attention';

function published(name, options) {
  const path = new URL(`../examples/configs/${name}.json`, import.meta.url);
  return layersFromConfig(JSON.parse(readFileSync(path, 'utf8')), options);
}

const small = (type, fields) =>
  layersFromConfig({
    model_type: type,
    hidden_size: 256,
    num_hidden_layers: 4,
    num_attention_heads: 4,
    num_key_value_heads: 2,
    ...fields,
  });

const times = (length, layer) => Array.from({ length }, (_, index) => layer(index));
const heads = (queryHeads, kvHeads, dim) => ({ queryHeads, kvHeads, keyDim: dim, valueDim: dim });
const withoutRope = (layers) => layers.map(({ rope: _, ...layer }) => layer);

/** Plain frequencies fall geometrically, so the one halfway along is 1 / (factor √theta). */
function expectRope({ rope }, { pairs, theta, factor = 1 }) {
  expect(rope.invFreq).toHaveLength(pairs);
  expect(rope.invFreq[0] * factor).toBeCloseTo(1, 6);
  expect(rope.invFreq[pairs / 2] * factor * Math.sqrt(theta)).toBeCloseTo(1, 6);
}

describe('full-size models', () => {
  test('Llama 3 8B', () => {
    const layers = published('llama-3-8b');
    expect(withoutRope(layers)).toEqual(
      times(32, () => ({ ...heads(32, 8, 128), scale: 1 / Math.sqrt(128) })),
    );
    expectRope(layers[0], { pairs: 64, theta: 5e5 });
  });

  test('Gemma 2 27B', () => {
    const layer = { ...heads(32, 16, 128), scale: 1 / 12, softcap: 50 };
    expect(withoutRope(published('gemma-2-27b'))).toEqual(
      times(46, (index) => (index % 2 === 0 ? { ...layer, window: 4096 } : layer)),
    );
  });

  test.each([
    { name: 'gemma-4-e2b', count: 35, period: 5, kvHeads: 1, stored: 15 },
    { name: 'gemma-4-e4b', count: 42, period: 6, kvHeads: 2, stored: 24 },
  ])('$name shares the last stored layer of each type', ({ name, count, period, kvHeads, stored }) => {
    const layers = published(name);
    expect(withoutRope(layers)).toEqual(
      times(count, (index) => {
        const global = index % period === period - 1;
        return {
          ...heads(8, kvHeads, global ? 512 : 256),
          scale: 1,
          ...(!global && { window: 512 }),
          ...(index >= stored && { sharesKvWith: global ? stored - 1 : stored - 2 }),
        };
      }),
    );
    expectRope(layers[0], { pairs: 128, theta: 1e4 });
    expect(layers.at(-1).rope.invFreq.indexOf(0)).toBe(64);
  });

  test('Gemma 4 26B sees ahead within media in sliding layers alone', () => {
    const sliding = { ...heads(16, 8, 256), scale: 1, window: 1024, bidirectionalMedia: true };
    expect(withoutRope(published('gemma-4-26b'))).toEqual(
      times(30, (index) => (index % 6 === 5 ? { ...heads(16, 2, 512), scale: 1 } : sliding)),
    );
  });

  test.each([
    { name: 'qwen-3.5-27b', count: 64, shape: heads(24, 4, 256), deltaMiB: 3, convolutionKiB: 80 },
    { name: 'qwen-3.5-35b', count: 40, shape: heads(16, 2, 256), deltaMiB: 2, convolutionKiB: 64 },
  ])('$name attends in every fourth layer', ({ name, count, shape, deltaMiB, convolutionKiB }) => {
    const layers = published(name);
    const stateBytes = deltaMiB * 2 ** 20 + convolutionKiB * 2 ** 10;
    expect(withoutRope(layers)).toEqual(
      times(count, (index) => (index % 4 === 3 ? { ...shape, scale: 1 / 16 } : { stateBytes })),
    );
    expectRope(layers[3], { pairs: 32, theta: 1e7 });
  });

  test('DeepSeek V3', () => {
    const layer = {
      ...heads(128, 1, 576),
      valueDim: 512,
      valueInKey: true,
      scale: expect.closeTo(0.13523, 5),
    };
    expect(withoutRope(published('deepseek-v3'))).toEqual(times(61, () => layer));
  });

  test('gpt-oss 20b', () => {
    const weights = (layer, name) => (name === 'sinks' ? new Float32Array(64).fill(layer) : undefined);
    expect(withoutRope(published('gpt-oss-20b', { weights }))).toEqual(
      times(24, (index) => ({
        ...heads(64, 8, 64),
        scale: 1 / 8,
        sinks: weights(index, 'sinks'),
        ...(index % 2 === 0 && { window: 128 }),
      })),
    );
  });

  test('Gemma 3 takes most of its shape from defaults, and sees ahead within media in all layers', () => {
    const text = {
      num_hidden_layers: 34,
      sliding_window: 1024,
      rope_scaling: { rope_type: 'linear', factor: 8 },
    };
    const layers = layersFromConfig({ model_type: 'gemma3', text_config: text });
    const layer = { ...heads(8, 4, 256), scale: 1 / 16, bidirectionalMedia: true };
    expect(withoutRope(layers)).toEqual(
      times(34, (index) => (index % 6 === 5 ? layer : { ...layer, window: 1024 })),
    );
    expectRope(layers[0], { pairs: 128, theta: 1e4 });
    expectRope(layers[5], { pairs: 128, theta: 1e6, factor: 8 });
    expect(layersFromConfig({ model_type: 'gemma3_text', ...text })[0]).not.toHaveProperty(
      'bidirectionalMedia',
    );
  });
});

describe('windows', () => {
  const qwen = { use_sliding_window: true, sliding_window: 9, max_window_layers: 2 };
  test.each([
    ['llama', { sliding_window: 9 }, [0, 0, 0, 0]],
    ['mistral', {}, [4096, 4096, 4096, 4096]],
    ['mistral', { sliding_window: null }, [0, 0, 0, 0]],
    ['mistral', { sliding_window: 9, layer_types: [FULL, SLIDING, SLIDING, FULL] }, [0, 9, 9, 0]],
    ['ministral', { sliding_window: 9, layer_types: null }, [9, 9, 9, 9]],
    ['qwen2', qwen, [0, 0, 9, 9]],
    ['qwen2', { ...qwen, use_sliding_window: false }, [0, 0, 0, 0]],
    ['qwen3', qwen, [0, 0, 9, 9]],
    ['qwen3', { ...qwen, sliding_window: null }, [0, 0, 0, 0]],
    ['qwen2_moe', qwen, [9, 0, 0, 0]],
    ['qwen2_moe', { sliding_window: 0 }, [0, 0, 0, 0]],
    ['qwen3_moe', qwen, [9, 9, 9, 9]],
    ['gemma3_text', { sliding_window: 9, sliding_window_pattern: 3 }, [9, 9, 0, 9]],
    ['gemma4_text', {}, [512, 512, 512, 0]],
    ['gemma4_text', { layer_types: [FULL, SLIDING, SLIDING, SLIDING] }, [0, 512, 512, 0]],
  ])('%s with %j', (type, fields, windows) => {
    expect(small(type, fields).map((layer) => layer.window ?? 0)).toEqual(windows);
  });
});

describe('shapes', () => {
  test.each([
    ['llama', { num_key_value_heads: null, head_dim: null }, heads(4, 4, 64)],
    ['qwen2', { num_key_value_heads: null }, heads(4, 4, 64)],
    ['qwen3', {}, heads(4, 2, 128)],
    ['qwen3_moe', {}, heads(4, 2, 64)],
    ['gemma4_text', { num_global_key_value_heads: 1 }, heads(4, 2, 512)],
    ['gemma4_text', { num_global_key_value_heads: null, attention_k_eq_v: true }, heads(4, 2, 512)],
    ['gemma4_text', { per_layer_config: { '03': { head_dim: 128 } } }, heads(4, 2, 128)],
    ['gemma4_text', { per_layer_config: {} }, heads(4, 2, 256)],
    ['deepseek_v3', { rope_scaling: null }, { scale: 1 / Math.sqrt(192) }],
  ])('the last layer of %s with %j', (type, fields, layer) => {
    expect(small(type, fields).at(-1)).toMatchObject(layer);
  });

  test('a null softcap is none, and an absent one is the default', () => {
    expect(small('gemma2', { attn_logit_softcapping: null })[0]).not.toHaveProperty('softcap');
    expect(small('gemma2', {})[0].softcap).toBe(50);
  });

  test.each([
    [{}, {}, 4],
    [{}, { dtype: 'float16' }, 2],
    [{ torch_dtype: 'bfloat16' }, { dtype: null }, 2],
    [{ dtype: 'float32' }, { dtype: 'bfloat16' }, 4],
  ])('convolution inputs under %j and %j take %i bytes each', (outer, text, bytes) => {
    const [layer] = layersFromConfig({ model_type: 'qwen3_5', ...outer, text_config: text });
    expect(layer).toEqual({ stateBytes: 32 * 128 * 128 * 4 + (2 * 16 + 32) * 128 * 4 * bytes });
  });
});

describe('RoPE', () => {
  const linear = { type: 'linear', factor: 4 };
  test.each([
    ['llama', { rope_scaling: null, rope_parameters: null }, { pairs: 32, theta: 1e4 }],
    ['llama', { rope_theta: 1e5, rope_parameters: { rope_theta: 1e6 } }, { pairs: 32, theta: 1e6 }],
    ['llama', { rope_theta: 1e5, rope_scaling: linear }, { pairs: 32, theta: 1e5, factor: 4 }],
    ['llama', { rope_scaling: {}, rope_parameters: linear }, { pairs: 32, theta: 1e4, factor: 4 }],
    ['qwen3_5_text', {}, { pairs: 32, theta: 1e4 }],
    ['qwen3_5_text', { partial_rotary_factor: 0.5 }, { pairs: 64, theta: 1e4 }],
    ['gemma3_text', { rope_local_base_freq: 2e4, rope_scaling: linear }, { pairs: 128, theta: 2e4 }],
    [
      'gemma3_text',
      { sliding_window_pattern: 4, rope_parameters: { [FULL]: { ...linear, rope_theta: 3e5 } } },
      { pairs: 128, theta: 3e5, factor: 4 },
    ],
  ])('of the last layer of %s with %j', (type, fields, rope) => {
    expectRope(small(type, fields).at(-1), rope);
  });

  test('YaRN takes what it lacks from max_position_embeddings', () => {
    const yarn = (length, fields) =>
      small('qwen2', { max_position_embeddings: length, rope_scaling: { type: 'yarn', ...fields } })[0].rope;
    const trained = { original_max_position_embeddings: 8192 };
    const stated = yarn(8192, { ...trained, factor: 4 });
    expect(yarn(8192, { factor: 4 })).toEqual(stated);
    expect(yarn(32768, { ...trained, factor: null })).toEqual(stated);
    expect(yarn(32768, { factor: 4 })).not.toEqual(stated);
  });
});
