import { Fields } from '../fields.js';
import {
  type Family,
  FULL,
  type LayerType,
  type Model,
  overridesOf,
  readAttention,
  SLIDING,
} from '../model.js';
import { type RopeSource, readRope, ropeByLayerType, withRopeScaling } from '../rope.js';

const HEADS = 'num_attention_heads';

/** Sliding layers have their own number of query heads, under one of three spellings. */
function queryHeadsField(config: Fields, index: number, type: LayerType): [Fields, string] {
  if (config.has('per_layer_config')) {
    const overrides = overridesOf(config, index);
    return [overrides?.has(HEADS) ? overrides : config, HEADS];
  }
  if (type === FULL) return [config, HEADS];
  if (config.has('num_sliding_attention_heads')) return [config, 'num_sliding_attention_heads'];
  const other = config.optionalSection('attention_other_setting');
  return [other.has(HEADS) ? other : config, HEADS];
}

/** Published configs list RoPE settings by layer. transformers reads only the first of each layer type. */
function ropeSetting({ config, layerTypes }: Model, name: string, index: number, type: LayerType): number {
  if (!Array.isArray(config.value(name))) return config.positive(name);
  const [firstHolder, firstItem] = config.itemOf(name, layerTypes.indexOf(type));
  const value = firstHolder.positive(firstItem);
  const [holder, item] = config.itemOf(name, index);
  holder.assume(item, value);
  return value;
}

function stepRope(model: Model, index: number, type: LayerType): RopeSource {
  const { config } = model;
  if (config.has('rope_parameters')) {
    return {
      config,
      parameters: ropeByLayerType(config).section(type).withDefaults({ partial_rotary_factor: 1 }),
    };
  }
  const settings = {
    rope_theta: ropeSetting(model, 'rope_theta', index, type),
    partial_rotary_factor: ropeSetting(model, 'partial_rotary_factors', index, type),
  };
  config.assume('partial_rotary_factor', settings.partial_rotary_factor);
  const source = { config, parameters: new Fields(settings, config.path) };
  return type === FULL ? withRopeScaling(source) : source;
}

export const step35: Family = {
  defaults: {
    hidden_size: 4096,
    num_hidden_layers: 45,
    num_nextn_predict_layers: 0,
    [HEADS]: 64,
    num_key_value_heads: 8,
    head_dim: 128,
    max_position_embeddings: 128000,
    rope_theta: 1e4,
    partial_rotary_factors: 1,
  },
  fieldAliases: { num_key_value_heads: 'num_attention_groups' },
  pattern: () => FULL,
  otherLayerTypes: [SLIDING],
  listsPredictors: true,
  perLayer: [HEADS],
  layer(model, index, type) {
    const { config } = model;
    const layer = readAttention(config, type);
    const [holder, field] = queryHeadsField(config, index, type);
    const queryHeads = holder.count(field);
    if (queryHeads % layer.kvHeads !== 0) {
      throw holder.outOfRange(field, `a multiple of num_key_value_heads (${layer.kvHeads})`);
    }
    return {
      ...layer,
      queryHeads,
      ...(config.has('query_pre_attn_scalar') && {
        scale: 1 / Math.sqrt(config.positive('query_pre_attn_scalar')),
      }),
      rope: readRope(stepRope(model, index, type), layer.keyDim, { partial: true }),
    };
  },
};
