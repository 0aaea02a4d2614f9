import * as check from '../checks.js';
import { PagewiseError } from '../errors.js';
import type { Layer } from '../layer-types.js';
import { Fields } from './fields.js';
import { readLayerTypes } from './layer-pattern.js';
import { type Family, type Model, refuseBidirectional, type WeightName } from './model.js';
import { identify } from './model-types.js';

export interface ConfigOptions {
  /** Supplies the learned tensors that a config does not hold, such as gpt-oss's sinks. */
  weights?(layer: number, name: WeightName): Float32Array | undefined;
}

function checkOptions(options: ConfigOptions): void {
  const { weights } = check.fields('options', options, ['weights']);
  if (weights !== undefined && typeof weights !== 'function') {
    throw check.wrongType('options.weights', 'a function', weights);
  }
}

function weightReader(options: ConfigOptions): Model['weight'] {
  return (layer, name, length) => {
    const call = `options.weights(${layer}, '${name}')`;
    const tensor: unknown = options.weights?.(layer, name);
    if (tensor === undefined) {
      const message = `layer ${layer} needs its learned ${name}, which a config does not hold; return them from ${call}`;
      throw new PagewiseError('UNSUPPORTED', message);
    }
    const values = check.floats(call, tensor);
    if (values.length !== length) throw check.wrongValue(`${call}.length`, `${length}`, values.length);
    return values;
  };
}

/** `per_layer_config` can override any field, so one that the family does not read is refused. */
function checkPerLayerConfig(config: Fields, family: Family, count: number): void {
  const byLayer = config.optionalSection('per_layer_config');
  for (const key of byLayer.names()) {
    if (!/^\d+$/.test(key) || Number(key) >= count) {
      throw check.wrongValue(`each key of ${byLayer.path}`, `a layer index below ${count}`, key);
    }
    const overrides = byLayer.section(key);
    const unread = overrides.names().find((name) => !family.perLayer?.includes(name));
    if (unread) throw overrides.unsupported(unread, 'but this field is not known to vary by layer');
  }
}

/**
 * One entry per layer of the model that a parsed Hugging Face `config.json` describes, with MLA in
 * absorbed form. Where a layer has both attention and state, the states follow the last layer.
 * What is not understood throws a `PagewiseError` with code `'UNSUPPORTED'`.
 */
export function layersFromConfig(config: unknown, options: ConfigOptions = {}): Layer[] {
  checkOptions(options);
  const { family, config: text, wrapper } = identify(new Fields(config, 'config'));
  if (text.has('is_causal') && !text.flag('is_causal')) refuseBidirectional(text, 'is_causal');
  const layerTypes = readLayerTypes(text, family);
  checkPerLayerConfig(text, family, layerTypes.length);

  const model: Model = { config: text, wrapper, layerTypes, weight: weightReader(options) };
  const layers = layerTypes.map((type, index) => family.layer(model, index, type));
  const state = family.parallelState?.(model);
  return state ? [...layers, ...layers.map(() => ({ ...state }))] : layers;
}
