import { MAX_HEAD_DIM } from '../checks.js';
import type { AttentionLayer, Layer, RecurrentLayer } from '../layer-types.js';
import type { FieldAliases, Fields, Values } from './fields.js';

export const FULL = 'full_attention';
export const SLIDING = 'sliding_attention';
export const CHUNKED = 'chunked_attention';
/** transformers' name for every recurrent layer: delta rule, Mamba or convolution. */
export const LINEAR = 'linear_attention';
/** A layer with neither attention nor state. */
export const MLP = 'mlp';

export type LayerType = typeof FULL | typeof SLIDING | typeof CHUNKED | typeof LINEAR | typeof MLP;
export type WeightName = 'sinks' | 'normGain';

export interface Model {
  /** The text model's fields, over its family's defaults. */
  config: Fields;
  /** The multimodal config that holds `config`, if there is one. */
  wrapper: Fields | undefined;
  layerTypes: readonly LayerType[];
  /** A learned tensor of `length` values. Throws if the caller did not supply it. */
  weight(layer: number, name: WeightName, length: number): Float32Array;
}

export interface Family {
  /** What transformers assumes for absent fields. Published configs rely on it. */
  defaults: Values;
  /** The family's own names for fields that are read under a common one. */
  fieldAliases?: FieldAliases;
  /** Defaults that follow from other fields. */
  derived?(config: Fields): Values;
  /** A layer's type when the config has no `layer_types`. */
  pattern(config: Fields, index: number): LayerType;
  /** What `layer_types` may mix with full attention. Without it, the list must agree with `pattern`. */
  otherLayerTypes?: readonly LayerType[];
  /** Other names that `layer_types` has for layer types. */
  layerTypeAliases?: Readonly<Record<string, LayerType>>;
  /** `layer_types` may go on to the multi-token prediction layers, which are not part of the model. */
  listsPredictors?: boolean;
  /** The last layer attends in full, whatever `layer_types` says. */
  endsFull?: boolean;
  /** The fields that `per_layer_config` may set. */
  perLayer?: readonly string[];
  layer(model: Model, index: number, type: LayerType): Layer;
  /** The state of a recurrent block that runs beside attention in every layer. */
  parallelState?(model: Model): RecurrentLayer;
}

const isHeadDim = (dim: number) => dim >= 2 && dim <= MAX_HEAD_DIM && dim % 2 === 0;

export function readHeadDim(fields: Fields, name: string): number {
  return fields.number(name, `an even integer from 2 to ${MAX_HEAD_DIM}`, isHeadDim);
}

export function readKvHeads(fields: Fields, name: string, queryHeads: number): number {
  const kvHeads = fields.count(name);
  if (queryHeads % kvHeads !== 0) {
    throw fields.outOfRange(name, `a divisor of num_attention_heads (${queryHeads})`);
  }
  return kvHeads;
}

export function impliedHeadDim(config: Fields, queryHeads: number): number {
  const dim = Math.floor(config.count('hidden_size') / queryHeads);
  if (isHeadDim(dim)) return dim;
  throw config.outOfRange('hidden_size', `${queryHeads} heads of an even size up to ${MAX_HEAD_DIM}`);
}

export function hasWindow(config: Fields): boolean {
  return config.has('sliding_window');
}

function readWindow(config: Fields): number {
  if (!hasWindow(config)) {
    throw new TypeError(`${config.pathOf('sliding_window')} must be set for ${SLIDING} layers, got null`);
  }
  return config.count('sliding_window');
}

/** Heads, sizes, scale and window, from the fields that all families spell alike. */
export function readAttention(config: Fields, type: LayerType): AttentionLayer {
  const queryHeads = config.count('num_attention_heads');
  const kvField = 'num_key_value_heads';
  const dim = config.has('head_dim') ? readHeadDim(config, 'head_dim') : impliedHeadDim(config, queryHeads);
  return {
    queryHeads,
    kvHeads: config.has(kvField) ? readKvHeads(config, kvField, queryHeads) : queryHeads,
    keyDim: dim,
    valueDim: dim,
    scale: 1 / Math.sqrt(dim),
    ...(type === SLIDING && { window: readWindow(config) }),
    ...(type === CHUNKED && { attentionChunk: config.count('attention_chunk_size') }),
  };
}

/** The fields that `per_layer_config` sets for one layer. Its keys may be padded with zeros. */
export function overridesOf(config: Fields, index: number): Fields | undefined {
  const byLayer = config.optionalSection('per_layer_config');
  const key = byLayer.names().find((name) => Number(name) === index);
  return key === undefined ? undefined : byLayer.section(key);
}

/** Every `interval`th layer attends in full, and the others are `other`. */
export function everyNthFull(index: number, interval: number, other: LayerType): LayerType {
  return (index + 1) % interval === 0 ? FULL : other;
}

export function refuseBidirectional(config: Fields, name: string): never {
  throw config.unsupported(name, 'so every token sees ahead, and no prefix can be cached');
}
