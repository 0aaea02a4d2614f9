import type { QsaIndexer, Rope } from '../../layer-types.js';
import { decoder, plainLayer, slides, switchedWindows } from '../decoder.js';
import type { Fields } from '../fields.js';
import {
  everyNthFull,
  type Family,
  FULL,
  LINEAR,
  type Model,
  readAttention,
  readHeadDim,
  SLIDING,
} from '../model.js';
import { commonRopeSource, readRope } from '../rope.js';
import { activationBytes, recurrentLayer } from '../state.js';

const INT64_BYTES = 8;

export const qwen2: Family = {
  defaults: {
    hidden_size: 4096,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    num_key_value_heads: 32,
    sliding_window: 4096,
    use_sliding_window: false,
    max_window_layers: 28,
    max_position_embeddings: 32768,
    rope_theta: 1e4,
  },
  pattern: (config, index) =>
    slides(config) && index >= config.count('max_window_layers', 0) ? SLIDING : FULL,
  otherLayerTypes: [SLIDING],
  layer: switchedWindows(plainLayer),
};

export const qwen2Moe: Family = {
  ...qwen2,
  defaults: {
    ...qwen2.defaults,
    hidden_size: 2048,
    num_hidden_layers: 24,
    num_attention_heads: 16,
    num_key_value_heads: 16,
  },
  // Unlike in the dense model, `max_window_layers` is where windows end.
  pattern: (config, index) =>
    slides(config) && index < config.count('max_window_layers', 0) ? everyNthFull(index, 2, SLIDING) : FULL,
};

export const qwen3: Family = { ...qwen2, defaults: { ...qwen2.defaults, head_dim: 128 } };

export const qwen3Moe: Family = {
  defaults: { ...qwen2.defaults, hidden_size: 2048, num_hidden_layers: 24, num_key_value_heads: 4 },
  pattern: (config) => (slides(config) ? SLIDING : FULL),
  layer: plainLayer,
};

export const qwen2Vl: Family = {
  ...qwen2,
  defaults: {
    ...qwen2.defaults,
    hidden_size: 8192,
    num_hidden_layers: 80,
    num_attention_heads: 64,
    num_key_value_heads: 8,
    max_window_layers: 80,
    rope_theta: 1e6,
  },
  layer: switchedWindows(decoder({ rope: { multiAxis: true }, ignoresHeadDim: true }).layer),
};

/** The delta rule's matrices, and the last inputs of the convolution over q, k and v. */
function deltaRuleState(model: Model) {
  const { config } = model;
  const keyDim = config.count('linear_key_head_dim');
  const keyChannels = config.count('linear_num_key_heads') * keyDim;
  const valueChannels = config.count('linear_num_value_heads') * config.count('linear_value_head_dim');
  const convolution = (2 * keyChannels + valueChannels) * config.count('linear_conv_kernel_dim');
  return recurrentLayer(model, keyDim * valueChannels, convolution);
}

const partialRope = (config: Fields, keyDim: number): Rope =>
  readRope(commonRopeSource(config), keyDim, { partial: true });

export const qwen35: Family = {
  defaults: {
    hidden_size: 4096,
    num_hidden_layers: 32,
    num_attention_heads: 16,
    num_key_value_heads: 4,
    head_dim: 256,
    full_attention_interval: 4,
    linear_conv_kernel_dim: 4,
    linear_num_key_heads: 16,
    linear_num_value_heads: 32,
    linear_key_head_dim: 128,
    linear_value_head_dim: 128,
    max_position_embeddings: 32768,
    rope_theta: 1e4,
    partial_rotary_factor: 0.25,
  },
  pattern: (config, index) => everyNthFull(index, config.count('full_attention_interval'), LINEAR),
  otherLayerTypes: [LINEAR],
  layer(model, _index, type) {
    if (type === LINEAR) return deltaRuleState(model);
    const layer = readAttention(model.config, type);
    return { ...layer, rope: partialRope(model.config, layer.keyDim) };
  },
};

export const qwen35Moe: Family = {
  ...qwen35,
  defaults: { ...qwen35.defaults, hidden_size: 2048, num_hidden_layers: 40, num_key_value_heads: 2 },
};

export const qwen3Next: Family = { ...qwen35Moe, defaults: { ...qwen35Moe.defaults, num_hidden_layers: 48 } };

/** The per-layer embedding's convolution inputs, then the token ids of its n-grams. */
function embeddingStateBytes(model: Model, index: number): number {
  const { config, layerTypes } = model;
  const ids = config.has('ple_layer_ids') ? config.counts('ple_layer_ids', layerTypes.length) : [];
  if (ids.some((id) => layerTypes[id - 1] !== LINEAR))
    throw config.outOfRange('ple_layer_ids', `numbers of ${LINEAR} layers, from 1`);
  if (!ids.includes(index + 1)) return 0;
  const ngram = config.count('ngram_size');
  const inputs =
    config.count('hc_count') *
    config.count('hidden_size') *
    (config.count('ple_conv_kernel_size') - 1) *
    ngram;
  return inputs * activationBytes(model) + (ngram - 1) * INT64_BYTES;
}

function readQsa(model: Model, index: number, { invFreq }: Rope): QsaIndexer {
  const { config } = model;
  if (config.count('indexer_kv_heads') !== 1)
    throw config.unsupported('indexer_kv_heads', 'but QSA is known only with one');
  const dim = readHeadDim(config, 'indexer_head_dim');
  const blockSize = config.count('indexer_compress_ratio');
  const topBlocks = config.count('indexer_budget') / blockSize;
  if (!Number.isInteger(topBlocks))
    throw config.outOfRange('indexer_budget', `a multiple of indexer_compress_ratio (${blockSize})`);
  const normGain = model.weight(index, 'normGain', dim);
  const normEpsilon = config.positive('rms_norm_eps');
  return {
    kind: 'qsa',
    heads: config.count('indexer_n_heads'),
    dim,
    blockSize,
    topBlocks,
    normGain,
    normEpsilon,
    invFreq,
  };
}

export const qwen4Exp: Family = {
  ...qwen35Moe,
  defaults: {
    ...qwen35Moe.defaults,
    partial_rotary_factor: 1,
    rms_norm_eps: 1e-6,
    hc_count: 4,
    ple_conv_kernel_size: 4,
    ngram_size: 3,
  },
  layerTypeAliases: { qwen_sparse_attention: FULL, indexed_attention: FULL },
  layer(model, index, type) {
    if (type === LINEAR)
      return { stateBytes: deltaRuleState(model).stateBytes + embeddingStateBytes(model, index) };
    const layer = readAttention(model.config, type);
    const rope = partialRope(model.config, layer.keyDim);
    return { ...layer, rope, indexer: readQsa(model, index, rope) };
  },
};
