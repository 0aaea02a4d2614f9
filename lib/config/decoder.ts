// Makes a model family from a table entry that says how it differs from Llama.
import type { AttentionLayer, RecurrentLayer } from '../layer-types.js';
import type { Fields } from './fields.js';
import {
  type Family,
  FULL,
  hasWindow,
  impliedHeadDim,
  type LayerType,
  LINEAR,
  MLP,
  type Model,
  readAttention,
  SLIDING,
} from './model.js';
import { commonRopeSource, type RopeSource, type RopeStyle, readRope } from './rope.js';

export interface FamilyRow extends Partial<Omit<Family, 'layer'>> {
  rope?: RopeStyle;
  /** Whether a layer gets a `rope`. Default: every layer does. */
  hasRope?(config: Fields, index: number, type: LayerType): boolean;
  /** Default: one RoPE for all layers. */
  ropeSource?(config: Fields, type: LayerType): RopeSource;
  /** Default: one over the root of `headDim`. */
  scale?(config: Fields, index: number, headDim: number): number;
  /** The model's code divides `hidden_size` among the heads, whatever `head_dim` says. */
  ignoresHeadDim?: boolean;
  /** The state of each recurrent layer. */
  state?(model: Model): RecurrentLayer;
}

const LLAMA_DEFAULTS = {
  hidden_size: 4096,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  max_position_embeddings: 2048,
  rope_theta: 1e4,
};

/** Grouped-query attention. Without a row, it has one RoPE over whole heads. */
export function plainLayer(
  { config }: Model,
  index: number,
  type: LayerType,
  row: FamilyRow = {},
): AttentionLayer {
  const { hasRope = () => true, ropeSource = commonRopeSource, scale } = row;
  const layer = readAttention(config, type);
  if (row.ignoresHeadDim) config.assume('head_dim', impliedHeadDim(config, layer.queryHeads));
  return {
    ...layer,
    ...(scale && { scale: scale(config, index, layer.keyDim) }),
    ...(hasRope(config, index, type) && { rope: readRope(ropeSource(config, type), layer.keyDim, row.rope) }),
  };
}

export function decoder(row: FamilyRow): Family {
  return {
    pattern: () => FULL,
    ...row,
    defaults: { ...LLAMA_DEFAULTS, ...row.defaults },
    layer(model, index, type) {
      // The smallest state that a cache takes, so that later layers keep the model's indices.
      if (type === MLP) return { stateBytes: 1 };
      return type === LINEAR && row.state ? row.state(model) : plainLayer(model, index, type, row);
    },
  };
}

/** The pattern of a model whose window, if it has one, is on every layer. */
export const slidingIfSet = (config: Fields): LayerType => (hasWindow(config) ? SLIDING : FULL);

/** Published configs carry a `sliding_window` even when they do not use it. */
export const slides = (config: Fields): boolean => config.flag('use_sliding_window') && hasWindow(config);

/** For families with `use_sliding_window`, which `layer_types` must not contradict. */
export function switchedWindows(layer: Family['layer']): Family['layer'] {
  return (model, index, type) => {
    if (type === SLIDING && !model.config.flag('use_sliding_window')) {
      throw model.config.outOfRange('use_sliding_window', `true for ${SLIDING} layers`);
    }
    return layer(model, index, type);
  };
}
