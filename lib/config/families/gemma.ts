import type { AttentionLayer } from '../../layer-types.js';
import type { Fields } from '../fields.js';
import {
  everyNthFull,
  type Family,
  FULL,
  type LayerType,
  type Model,
  readAttention,
  readHeadDim,
  readKvHeads,
  refuseBidirectional,
  SLIDING,
} from '../model.js';
import { type RopeSource, readRope, ropeSource } from '../rope.js';
import { plainLayer } from './llama.js';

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
  mixes: SLIDING,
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

function ropeByLayerType(config: Fields): Fields {
  const byType = config.optionalSection('rope_parameters');
  const stray = byType.names().find((name) => name !== FULL && name !== SLIDING);
  if (stray)
    throw byType.unsupported(stray, `but this model type has a RoPE each for ${FULL} and ${SLIDING}`);
  return byType;
}

/** In the older spelling, `rope_theta` and `rope_scaling` are the global layers' alone. */
function gemma3Rope(config: Fields, type: LayerType): RopeSource {
  const parameters = ropeByLayerType(config).optionalSection(type);
  if (type === SLIDING) return ropeSource(config, parameters, 'rope_local_base_freq');
  const source = ropeSource(config, parameters);
  if (!config.has('rope_scaling')) return source;
  const inherited = [...parameters.names(), 'rope_theta', 'partial_rotary_factor'];
  const defaults = Object.fromEntries(inherited.map((name) => [name, source.parameters.value(name)]));
  return { config, parameters: config.section('rope_scaling').withDefaults(defaults) };
}

export const gemma3: Family = {
  defaults: {
    ...SHAPE_DEFAULTS,
    query_pre_attn_scalar: 256,
    sliding_window_pattern: 6,
    rope_theta: 1e6,
    rope_local_base_freq: 1e4,
  },
  pattern: (config, index) => everyNthFull(index, config.count('sliding_window_pattern'), SLIDING),
  mixes: SLIDING,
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
      rope: readRope(gemma3Rope(config, type), layer.keyDim),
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
  const byLayer = config.optionalSection('per_layer_config');
  const key = byLayer.names().find((name) => Number(name) === index);
  if (key === undefined) return { dim: base.keyDim, kvHeads: base.kvHeads };
  return read(byLayer.section(key), 'head_dim', 'num_key_value_heads', true);
}

/** Each of the last layers reads the last unshared layer of its own type. */
function gemma4Sharing({ config, layerTypes }: Model, index: number, type: LayerType) {
  const firstShared = layerTypes.length - config.count('num_kv_shared_layers', 0, layerTypes.length);
  if (index < firstShared) return {};
  const source = layerTypes.slice(0, firstShared).lastIndexOf(type);
  if (source >= 0) return { sharesKvWith: source };
  throw config.unsupported('num_kv_shared_layers', `which leaves layer ${index} no ${type} layer to read`);
}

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
  mixes: SLIDING,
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
      ...gemma4Sharing(model, index, type),
      ...(gemma4SeesAheadInMedia(config) && type === SLIDING && { bidirectionalMedia: true }),
      rope: readRope(ropeSource(config, ropeByLayerType(config).section(type)), dim),
    };
  },
};
