// Families that mix attention with Mamba-2 or short convolutions.
import { expected, MAX_LAYERS } from '../../checks.js';
import { decoder } from '../decoder.js';
import type { Fields } from '../fields.js';
import { type Family, FULL, LINEAR, MLP, type Model } from '../model.js';
import { recurrentLayer } from '../state.js';

const OLDER_NAMES = { mamba: LINEAR, attention: FULL } as const;
const MAMBA_DEFAULTS = { mamba_expand: 2, mamba_n_groups: 1, mamba_d_state: 256, mamba_d_conv: 4 };

/** Each channel has a state vector. The convolution also runs over each group's B and C. */
function mambaState(model: Model, channels: number) {
  const { config } = model;
  const stateSize = config.count('mamba_d_state');
  const convolved = channels + 2 * config.count('mamba_n_groups') * stateSize;
  return recurrentLayer(model, channels * stateSize, convolved * config.count('mamba_d_conv'));
}

const expandedWidth = (config: Fields) => config.count('mamba_expand') * config.count('hidden_size');

export const granite4 = decoder({
  defaults: { ...MAMBA_DEFAULTS, attention_multiplier: 1 },
  fieldAliases: { layer_types: 'layers_block_type' },
  pattern: () => LINEAR,
  otherLayerTypes: [LINEAR],
  layerTypeAliases: OLDER_NAMES,
  scale: (config) => config.positive('attention_multiplier'),
  hasRope: (config) =>
    config.has('position_embedding_type') &&
    config.choice('position_embedding_type', 'position embedding', { rope: true, nope: false }),
  state: (model) => mambaState(model, expandedWidth(model.config)),
});

export const falconH1 = decoder({
  defaults: { ...MAMBA_DEFAULTS, num_key_value_heads: 8, mamba_d_ssm: 1024, max_position_embeddings: 8192 },
  layerTypeAliases: { hybrid: FULL },
  parallelState(model) {
    const { config } = model;
    return mambaState(model, config.has('mamba_d_ssm') ? config.count('mamba_d_ssm') : expandedWidth(config));
  },
});

const PATTERN = 'hybrid_override_pattern';

export const nemotronH = decoder({
  defaults: {
    // The list of layer types gives the number of layers.
    num_hidden_layers: undefined,
    num_key_value_heads: 8,
    head_dim: 128,
    [PATTERN]: 'ME*-',
    mamba_num_heads: 128,
    mamba_head_dim: 64,
    mamba_n_groups: 8,
    mamba_d_state: 128,
    mamba_d_conv: 4,
  },
  fieldAliases: {
    layer_types: 'layers_block_type',
    mamba_n_groups: 'n_groups',
    mamba_d_state: 'ssm_state_size',
    mamba_d_conv: 'conv_kernel',
  },
  derived(config) {
    config.assume('attention_head_dim', config.value('head_dim'));
    const types = config.has('layer_types') ? config.strings('layer_types') : config.string(PATTERN);
    config.assume('num_hidden_layers', types.length);
    return { num_hidden_layers: types.length };
  },
  pattern(config, index) {
    const [holder, item] = config.itemOf(PATTERN, index);
    return holder.choice(item, 'layer type', { M: LINEAR, '*': FULL, '-': MLP, E: MLP } as const);
  },
  otherLayerTypes: [LINEAR, MLP],
  layerTypeAliases: { ...OLDER_NAMES, moe: MLP },
  hasRope: () => false,
  state: (model) =>
    mambaState(model, model.config.count('mamba_num_heads') * model.config.count('mamba_head_dim')),
});

export const lfm2 = decoder({
  defaults: {
    hidden_size: 2560,
    num_key_value_heads: 8,
    conv_L_cache: 3,
    max_position_embeddings: 128000,
    rope_theta: 1e6,
  },
  pattern: (config, index) =>
    !config.has('full_attn_idxs') || config.counts('full_attn_idxs', MAX_LAYERS, 0).includes(index)
      ? FULL
      : LINEAR,
  otherLayerTypes: [LINEAR],
  layerTypeAliases: { conv: LINEAR },
  state: (model) =>
    recurrentLayer(model, 0, model.config.count('hidden_size') * model.config.count('conv_L_cache')),
});

export const lfm2Moe: Family = {
  ...lfm2,
  defaults: { ...lfm2.defaults, hidden_size: 2048 },
  pattern(config) {
    throw new TypeError(expected(config.pathOf('layer_types'), 'an array of strings', undefined));
  },
};
