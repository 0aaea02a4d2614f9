import type { AttentionLayer } from '../../layer-types.js';
import { plainLayer } from '../decoder.js';
import type { Fields } from '../fields.js';
import {
  everyNthFull,
  type Family,
  FULL,
  type LayerType,
  type Model,
  overridesOf,
  readAttention,
  readHeadDim,
  readKvHeads,
  refuseBidirectional,
  SLIDING,
} from '../model.js';
import { layerRopeSource, readRope, ropeByLayerType, ropeSource } from '../rope.js';

const BIDIRECTIONAL = 'use_bidirectional_attention';
const SOFTCAP = 'attn_logit_softcapping';

const SHAPE_DEFAULTS = {
  hidden_size: 2304,
  num_hidden_layers: 26,
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  sliding_window: 4096,
  max_position_embeddings: 131072,
};

const queryScale = (config: Fields) => 1 / Math.sqrt(config.positive('query_pre_attn_scalar'));

export const gemma2: Family = {
  defaults: {
    ...SHAPE_DEFAULTS,
    query_pre_attn_scalar: 256,
    [SOFTCAP]: 50,
    max_position_embeddings: 8192,
    rope_theta: 1e4,
  },
  pattern: (_config, index) => everyNthFull(index, 2, SLIDING),
  otherLayerTypes: [SLIDING],
  layer(model, index, type) {
    const { config } = model;
    if (config.flag(BIDIRECTIONAL)) refuseBidirectional(config, BIDIRECTIONAL);
    return {
      ...plainLayer(model, index, type),
      scale: queryScale(config),
      ...(config.has(SOFTCAP) && { softcap: config.positive(SOFTCAP) }),
    };
  },
};

const gemma3Rope = (config: Fields, type: LayerType, dim: number) =>
  readRope(layerRopeSource(config, type, 'rope_local_base_freq'), dim);

export const gemma3: Family = {
  defaults: {
    ...SHAPE_DEFAULTS,
    query_pre_attn_scalar: 256,
    sliding_window_pattern: 6,
    rope_theta: 1e6,
    rope_local_base_freq: 1e4,
  },
  pattern: (config, index) => everyNthFull(index, config.count('sliding_window_pattern'), SLIDING),
  otherLayerTypes: [SLIDING],
  layer({ config, wrapper }, _index, type) {
    if (config.flag(BIDIRECTIONAL)) refuseBidirectional(config, BIDIRECTIONAL);
    if (config.has(SOFTCAP)) {
      throw config.unsupported(SOFTCAP, 'but transformers ignores it in Gemma 3, so its meaning is unclear');
    }
    const layer = readAttention(config, type);
    return {
      ...layer,
      scale: queryScale(config),
      ...(wrapper && { bidirectionalMedia: true }),
      rope: gemma3Rope(config, type, layer.keyDim),
    };
  },
};

/** Published configs describe all global layers at once; saved ones list them in `per_layer_config`. */
function gemma4Heads(config: Fields, index: number, type: LayerType, base: AttentionLayer) {
  const read = (fields: Fields, dimField: string, headsField: string, hasOwnHeads: boolean) => ({
    dim: fields.value(dimField) === undefined ? base.keyDim : readHeadDim(fields, dimField),
    kvHeads:
      hasOwnHeads && fields.has(headsField) ? readKvHeads(fields, headsField, base.queryHeads) : base.kvHeads,
  });
  if (type === FULL && !config.names().includes('per_layer_config')) {
    return read(config, 'global_head_dim', 'num_global_key_value_heads', config.flag('attention_k_eq_v'));
  }
  const overrides = overridesOf(config, index);
  if (!overrides) return { dim: base.keyDim, kvHeads: base.kvHeads };
  return read(overrides, 'head_dim', 'num_key_value_heads', true);
}

/** Each of the last layers reads the last unshared layer of its own type. */
function kvSharing({ config, layerTypes }: Model, index: number, type: LayerType) {
  const firstShared = layerTypes.length - config.count('num_kv_shared_layers', 0, layerTypes.length);
  if (index < firstShared) return {};
  const source = layerTypes.slice(0, firstShared).lastIndexOf(type);
  if (source >= 0) return { sharesKvWith: source };
  throw config.unsupported('num_kv_shared_layers', `which leaves layer ${index} no ${type} layer to read`);
}

export const gemma3n: Family = {
  defaults: {
    hidden_size: 2048,
    num_hidden_layers: 35,
    num_attention_heads: 8,
    num_key_value_heads: 2,
    head_dim: 256,
    sliding_window: 512,
    num_kv_shared_layers: 15,
    max_position_embeddings: 32768,
    rope_theta: 1e6,
    rope_local_base_freq: 1e4,
  },
  pattern: (_config, index) => everyNthFull(index, 5, SLIDING),
  otherLayerTypes: [SLIDING],
  layer(model, index, type) {
    const { config } = model;
    if (config.flag(BIDIRECTIONAL)) refuseBidirectional(config, BIDIRECTIONAL);
    const layer = readAttention(config, type);
    return {
      ...layer,
      scale: 1,
      ...kvSharing(model, index, type),
      rope: gemma3Rope(config, type, layer.keyDim),
    };
  },
};

function gemma4SeesAheadInMedia(config: Fields): boolean {
  if (!config.has(BIDIRECTIONAL)) return false;
  const mode = config.string(BIDIRECTIONAL);
  if (mode === 'all') refuseBidirectional(config, BIDIRECTIONAL);
  if (mode !== 'vision') throw config.unsupported(BIDIRECTIONAL, 'which is not a known mode (vision)');
  return true;
}

export const gemma4: Family = {
  defaults: {
    ...SHAPE_DEFAULTS,
    num_hidden_layers: 30,
    global_head_dim: 512,
    sliding_window: 512,
    num_kv_shared_layers: 0,
    rope_parameters: {
      [SLIDING]: { rope_theta: 1e4 },
      [FULL]: { rope_type: 'proportional', rope_theta: 1e6, partial_rotary_factor: 0.25 },
    },
  },
  pattern: (_config, index) => everyNthFull(index, 6, SLIDING),
  otherLayerTypes: [SLIDING],
  endsFull: true,
  perLayer: ['head_dim', 'num_key_value_heads'],
  layer(model, index, type) {
    const { config } = model;
    if (config.has('rope_scaling')) {
      throw config.unsupported('rope_scaling', 'but Gemma 4 takes its RoPE from rope_parameters alone');
    }
    const base = readAttention(config, type);
    const { dim, kvHeads } = gemma4Heads(config, index, type, base);
    return {
      ...base,
      kvHeads,
      keyDim: dim,
      valueDim: dim,
      // q and k are normalised, and their learned gains stand in for a scale.
      scale: 1,
      ...kvSharing(model, index, type),
      ...(gemma4SeesAheadInMedia(config) && type === SLIDING && { bidirectionalMedia: true }),
      rope: readRope(ropeSource(config, ropeByLayerType(config).section(type)), dim),
    };
  },
};

export const gemma4Unified: Family = {
  ...gemma4,
  defaults: {
    ...gemma4.defaults,
    sliding_window: 1024,
    max_position_embeddings: 262144,
    [BIDIRECTIONAL]: 'vision',
  },
  // Unlike Gemma 4's, this model's forward pass lets media see ahead in global layers too.
  layer: (model, index, type) => ({
    ...gemma4.layer(model, index, type),
    ...(gemma4SeesAheadInMedia(model.config) && { bidirectionalMedia: true }),
  }),
};
