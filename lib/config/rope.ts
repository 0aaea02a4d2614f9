import type { Rope } from '../layer-types.js';
import type { Fields } from './fields.js';
import { FULL, type LayerType, SLIDING } from './model.js';

/** One rotary embedding's settings, and the model around them. */
export interface RopeSource {
  parameters: Fields;
  config: Fields;
}

/** How a family's code applies RoPE, which its config does not say. */
export interface RopeStyle {
  /** It applies `partial_rotary_factor`. */
  partial?: boolean;
  /** How its cached keys pair their columns. Default `'half'`. */
  layout?: Rope['layout'];
  offset?: number;
  /** It takes the type `mrope`, whose three axes are one plain RoPE when they move together. */
  multiAxis?: boolean;
  /** Its `llama3` scaling may have equal factors, which leaves no band to blend over. */
  stepped?: boolean;
}

/** Turns a pair's plain frequency into the one that the model uses. */
type Rescale = (frequency: number, pair: number) => number;

const LENGTH_DEPENDENT = ['dynamic', 'longrope'];

const thetaOf = (fields: Fields, name = 'rope_theta') =>
  fields.number(name, 'a number above 1', (theta) => theta > 1);

const fractionOf = (fields: Fields) =>
  fields.number('partial_rotary_factor', 'a number above 0, up to 1', (part) => part > 0 && part <= 1);

/** `rope_type` is the current spelling of `type`. */
function typeField(parameters: Fields): string {
  return !parameters.has('rope_type') && parameters.has('type') ? 'type' : 'rope_type';
}

export function ropeTypeOf(parameters: Fields): string {
  const field = typeField(parameters);
  return parameters.has(field) ? parameters.string(field) : 'default';
}

/** The context length before it was extended. */
function trainedLength({ parameters, config }: RopeSource): number {
  const name = 'original_max_position_embeddings';
  const holder = [config, parameters].find((fields) => fields.has(name));
  return holder ? holder.count(name) : config.count('max_position_embeddings');
}

function yarnFactor(source: RopeSource): number {
  const { parameters, config } = source;
  if (parameters.has('factor') || !parameters.names().includes('factor'))
    return parameters.positive('factor');
  return config.count('max_position_embeddings') / trainedLength(source);
}

/** Slows a frequency by `factor` when `share` is 1 or more, and leaves it alone at 0 or less. */
function slow(frequency: number, factor: number, share: number): number {
  const slowed = Math.min(Math.max(share, 0), 1);
  return frequency * (1 - slowed + slowed / factor);
}

function linear({ parameters }: RopeSource): Rescale {
  const factor = parameters.positive('factor');
  return (frequency) => frequency / factor;
}

/** Llama 3's scaling, which depends on how many full rotations a pair makes over the trained length. */
function llama3(source: RopeSource, _columns: number, { stepped = false }: RopeStyle): Rescale {
  const { parameters } = source;
  const factor = parameters.positive('factor');
  const few = parameters.positive('low_freq_factor');
  const expectation = `${stepped ? 'at least' : 'above'} low_freq_factor (${few})`;
  const many = parameters.number(
    'high_freq_factor',
    expectation,
    (high) => high > few || (stepped && high === few),
  );
  const length = trainedLength(source);
  return (frequency) => slow(frequency, factor, (many - (length * frequency) / (2 * Math.PI)) / (many - few));
}

/** YaRN, which blends by pair index, between the pairs that make `beta_fast` and `beta_slow` rotations. */
function yarn(source: RopeSource, columns: number): Rescale {
  const parameters = source.parameters.withDefaults({ beta_fast: 32, beta_slow: 1, truncate: true });
  const factor = yarnFactor(source);
  const pairMaking = (turns: number) =>
    ((columns / 2) * Math.log(trainedLength(source) / (2 * Math.PI * turns))) / Math.log(thetaOf(parameters));
  const fastest = pairMaking(parameters.positive('beta_fast'));
  const slowest = pairMaking(parameters.positive('beta_slow'));
  const whole = parameters.flag('truncate');
  const first = Math.max(whole ? Math.floor(fastest) : fastest, 0);
  const last = Math.min(whole ? Math.ceil(slowest) : slowest, columns - 1);
  return (frequency, pair) => slow(frequency, factor, pair === first ? 0 : (pair - first) / (last - first));
}

/** Pairs span the whole head, but only the leading ones rotate. */
function proportional({ parameters }: RopeSource, columns: number): Rescale {
  const factor = parameters.withDefaults({ factor: 1 }).positive('factor');
  const turning = Math.floor((fractionOf(parameters) * columns) / 2);
  return (frequency, pair) => (pair < turning ? frequency / factor : 0);
}

const ROPE_TYPES = new Map<string, (source: RopeSource, columns: number, style: RopeStyle) => Rescale>([
  ['default', () => (frequency) => frequency],
  ['linear', linear],
  ['llama3', llama3],
  ['yarn', yarn],
  ['proportional', proportional],
]);

/** Completes `parameters` with what older configs keep at the top level. */
export function ropeSource(config: Fields, parameters: Fields, thetaField = 'rope_theta'): RopeSource {
  const defaults = {
    rope_theta: config.value(thetaField) === undefined ? undefined : thetaOf(config, thetaField),
    partial_rotary_factor: config.has('partial_rotary_factor') ? fractionOf(config) : 1,
  };
  return { config, parameters: parameters.withDefaults(defaults) };
}

/** The settings of a model that has one rotary embedding for all its layers. */
export function commonRopeSource(config: Fields): RopeSource {
  const scaling = config.optionalSection('rope_scaling');
  const parameters = scaling.names().length > 0 ? scaling : config.optionalSection('rope_parameters');
  const nested = parameters.names().find((name) => name.endsWith('_attention'));
  if (nested) throw parameters.unsupported(nested, 'but this model type has one RoPE for all layers');
  return ropeSource(config, parameters);
}

/** `rope_parameters`, in a model that has a rotary embedding for each layer type. */
export function ropeByLayerType(config: Fields): Fields {
  const byType = config.optionalSection('rope_parameters');
  const stray = byType.names().find((name) => name !== FULL && name !== SLIDING);
  if (stray)
    throw byType.unsupported(stray, `but this model type has a RoPE each for ${FULL} and ${SLIDING}`);
  return byType;
}

/** Lays the older `rope_scaling` over the settings of a model's global layers. */
export function withRopeScaling(source: RopeSource): RopeSource {
  const { config, parameters } = source;
  if (!config.has('rope_scaling')) return source;
  const inherited = [...parameters.names(), 'rope_theta', 'partial_rotary_factor'];
  const defaults = Object.fromEntries(inherited.map((name) => [name, parameters.value(name)]));
  return { config, parameters: config.section('rope_scaling').withDefaults(defaults) };
}

/** One layer type's settings. In the older spelling, `rope_scaling` is the global layers' alone. */
export function layerRopeSource(config: Fields, type: LayerType, slidingThetaField: string): RopeSource {
  const parameters = ropeByLayerType(config).optionalSection(type);
  if (type === SLIDING) return ropeSource(config, parameters, slidingThetaField);
  return withRopeScaling(ropeSource(config, parameters));
}

function rotaryColumns(parameters: Fields, headDim: number, partial: boolean): number {
  const fraction = fractionOf(parameters);
  if (fraction === 1 || ropeTypeOf(parameters) === 'proportional') return headDim;
  if (!partial)
    throw parameters.unsupported('partial_rotary_factor', 'but this model type turns whole heads');
  const columns = Math.floor(headDim * fraction);
  if (columns === 0 || columns % 2 !== 0) {
    throw parameters.outOfRange('partial_rotary_factor', `a share of ${headDim} columns that is whole pairs`);
  }
  return columns;
}

/** YaRN's gain is left out, since cached keys already carry it. */
export function readRope(source: RopeSource, headDim: number, style: RopeStyle = {}): Rope {
  const { partial = false, layout = 'half', offset = 0, multiAxis = false } = style;
  const { parameters } = source;
  const stated = ropeTypeOf(parameters);
  const type = multiAxis && stated === 'mrope' ? 'default' : stated;
  const makeRescale = ROPE_TYPES.get(type);
  if (!makeRescale) {
    const reason = LENGTH_DEPENDENT.includes(type)
      ? 'whose frequencies change with the length of the sequence, so cached keys would not match a cold run'
      : `which is not a known RoPE type (${[...ROPE_TYPES.keys()].join(', ')})`;
    throw parameters.unsupported(typeField(parameters), reason);
  }

  const columns = rotaryColumns(parameters, headDim, partial);
  const theta = thetaOf(parameters);
  const rescale = makeRescale(source, columns, style);
  // Rounds where transformers does: keys were rotated by its float32 frequencies, not by exact ones, and a
  // shift multiplies any difference by its distance.
  const invFreq = Float32Array.from({ length: columns / 2 }, (_, pair) => {
    const period = Math.fround(theta ** Math.fround((2 * pair) / columns));
    return rescale(Math.fround(1 / period), pair);
  });
  return { invFreq, layout, offset };
}

/** What DeepSeek multiplies its softmax scale by, to make up for an extended context. */
export function logitGain(source: RopeSource): number {
  const { parameters } = source;
  if (ropeTypeOf(parameters) === 'default' || !parameters.has('mscale_all_dim')) return 1;
  const weight = parameters.number('mscale_all_dim', 'a number of at least 0', (value) => value >= 0);
  return (1 + 0.1 * weight * Math.log(Math.max(yarnFactor(source), 1))) ** 2;
}
