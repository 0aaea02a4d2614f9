// Checks layers and fills in their defaults.
import type { NativeAttentionLayer, NativeLayer } from '../binding.js';
import * as check from './checks.js';
import { toIndexer } from './indexer.js';
import { DEVICES, type Device, KV_TYPES, type KvType, type Layer } from './layer-types.js';

export interface LayoutOptions {
  layers: readonly Layer[];
  /** Default `'f16'`. */
  keyType?: KvType;
  /** Default `'f16'`. */
  valueType?: KvType;
  /** Other types for the first and last layers that store KV. A layer's own types come before these. */
  edgeLayers?: { first?: number; last?: number; keyType?: KvType; valueType?: KvType };
  /** Rotates quantised rows before they are stored, which spreads outlier channels. */
  hadamard?: boolean;
  /** Default `'cpu'`. */
  device?: Device;
}

export const LAYOUT_FIELDS = ['layers', 'keyType', 'valueType', 'edgeLayers', 'hadamard', 'device'] as const;

/** The fields that also make sense without a cache. */
export const ATTENTION_FIELDS = [
  'queryHeads',
  'kvHeads',
  'keyDim',
  'valueDim',
  'scale',
  'window',
  'attentionChunk',
  'softcap',
  'sinks',
  'valueInKey',
  'bidirectionalMedia',
  'keyType',
  'valueType',
  'hadamard',
  'device',
  'rope',
  'sparse',
  'indexer',
] as const;

const LAYER_FIELDS = [...ATTENTION_FIELDS, 'sharesKvWith'] as const;
const MAX_STATE_BYTES = 2 ** 32;

type Given<Names extends readonly string[]> = { readonly [Name in Names[number]]?: unknown };
type Defaults = Pick<NativeAttentionLayer, 'keyType' | 'valueType' | 'hadamard' | 'device'> &
  Partial<Pick<NativeAttentionLayer, 'valueDim' | 'valueInKey'>>;

export function defaultsOf(type: KvType): Defaults {
  return { keyType: type, valueType: type, hadamard: false, device: 'cpu' };
}

function overridden(
  prefix: string,
  given: Given<['keyType', 'valueType', 'hadamard', 'device']>,
  defaults: Defaults,
) {
  const { keyType = defaults.keyType, valueType = defaults.valueType } = given;
  const { hadamard = defaults.hadamard, device = defaults.device } = given;
  return {
    keyType: check.oneOf(`${prefix}keyType`, keyType, KV_TYPES),
    valueType: check.oneOf(`${prefix}valueType`, valueType, KV_TYPES),
    hadamard: check.boolean(`${prefix}hadamard`, hadamard),
    device: check.oneOf(`${prefix}device`, device, DEVICES),
  };
}

function toRope(name: string, value: unknown): NativeAttentionLayer['rope'] {
  const { invFreq, layout, offset = 0 } = check.fields(name, value, ['invFreq', 'layout', 'offset']);
  return {
    invFreq: Float64Array.from(check.finiteValues(`${name}.invFreq`, invFreq)),
    interleaved: check.oneOf(`${name}.layout`, layout, ['half', 'interleaved']) === 'interleaved',
    offset: check.integer(`${name}.offset`, offset, 0),
  };
}

function toSoftcap(name: string, value: unknown): number {
  const softcap = check.finite(name, value);
  if (softcap <= 0) throw check.wrongValue(name, 'above 0', value);
  return softcap;
}

/** `prefix` goes before a field's name in errors. */
export function toAttentionLayer(
  prefix: string,
  given: Given<typeof LAYER_FIELDS>,
  defaults: Defaults,
): NativeAttentionLayer {
  const keyDim = check.integer(`${prefix}keyDim`, given.keyDim, 1);
  const { valueDim = defaults.valueDim ?? keyDim, scale = 1 / Math.sqrt(keyDim) } = given;
  const { valueInKey = defaults.valueInKey ?? false, bidirectionalMedia = false } = given;
  const { window, attentionChunk, softcap, sinks, sharesKvWith, rope, sparse = false, indexer } = given;
  const storage = overridden(prefix, given, defaults);
  if (valueInKey && given.valueType === undefined) storage.valueType = storage.keyType;
  return {
    queryHeads: check.integer(`${prefix}queryHeads`, given.queryHeads, 1),
    kvHeads: check.integer(`${prefix}kvHeads`, given.kvHeads, 1),
    keyDim,
    valueDim: check.integer(`${prefix}valueDim`, valueDim, 1),
    scale: check.finite(`${prefix}scale`, scale),
    window: window === undefined ? 0 : check.integer(`${prefix}window`, window, 1),
    attentionChunk:
      attentionChunk === undefined ? 0 : check.integer(`${prefix}attentionChunk`, attentionChunk, 1),
    softcap: softcap === undefined ? 0 : toSoftcap(`${prefix}softcap`, softcap),
    sinks: Float32Array.from(
      sinks === undefined ? [] : check.finiteValues(`${prefix}sinks`, check.floats(`${prefix}sinks`, sinks)),
    ),
    valueInKey: check.boolean(`${prefix}valueInKey`, valueInKey),
    sharesKvWith: sharesKvWith === undefined ? -1 : check.integer(`${prefix}sharesKvWith`, sharesKvWith, 0),
    bidirectionalMedia: check.boolean(`${prefix}bidirectionalMedia`, bidirectionalMedia),
    rope: rope === undefined ? undefined : toRope(`${prefix}rope`, rope),
    sparse: check.boolean(`${prefix}sparse`, sparse),
    indexer: indexer === undefined ? undefined : toIndexer(`${prefix}indexer`, indexer),
    ...storage,
  };
}

export function attentionAt(layers: readonly NativeLayer[], index: number): NativeAttentionLayer | undefined {
  const layer = layers[index];
  return layer === undefined || 'stateBytes' in layer ? undefined : layer;
}

function toFields(name: string, value: unknown): Given<[...typeof LAYER_FIELDS, 'stateBytes']> {
  const recurrent = typeof value === 'object' && value !== null && 'stateBytes' in value;
  return check.fields(name, value, recurrent ? ['stateBytes'] : LAYER_FIELDS);
}

export function toLayers(options: Given<typeof LAYOUT_FIELDS>): NativeLayer[] {
  const defaults = overridden('', options, defaultsOf('f16'));
  const { edgeLayers = {} } = options;
  const edges = check.fields('edgeLayers', edgeLayers, ['first', 'last', 'keyType', 'valueType']);
  const edgeDefaults = overridden('edgeLayers.', edges, defaults);
  const { first = 0, last = 0 } = edges;

  const given = check.list('layers', options.layers, toFields, check.MAX_LAYERS);
  const storing = given.filter((layer) => !('stateBytes' in layer) && layer.sharesKvWith === undefined);
  const middle = [
    check.integer('edgeLayers.first', first, 0),
    storing.length - check.integer('edgeLayers.last', last, 0),
  ] as const;

  const layers: NativeLayer[] = [];
  let rank = 0;
  for (const [index, layer] of given.entries()) {
    const prefix = `layers[${index}].`;
    if ('stateBytes' in layer) {
      layers.push({ stateBytes: check.integer(`${prefix}stateBytes`, layer.stateBytes, 1, MAX_STATE_BYTES) });
    } else if (layer.sharesKvWith === undefined) {
      layers.push(
        toAttentionLayer(prefix, layer, rank < middle[0] || rank >= middle[1] ? edgeDefaults : defaults),
      );
      rank++;
    } else {
      const source = attentionAt(layers, check.integer(`${prefix}sharesKvWith`, layer.sharesKvWith, 0));
      layers.push(toAttentionLayer(prefix, layer, source ?? defaults));
    }
  }
  return layers;
}
