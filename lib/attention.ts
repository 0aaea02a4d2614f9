import { addon } from './addon.js';
import * as check from './checks.js';
import type { AttentionLayer } from './layer-types.js';
import { ATTENTION_FIELDS, defaultsOf, toAttentionLayer } from './layers.js';
import { MACHINE_FIELDS, type MachineOptions, toMachine } from './machine.js';
import { computeInto } from './output.js';

export interface AttentionOptions extends Omit<AttentionLayer, 'sharesKvWith'>, MachineOptions {
  /** `[queries, queryHeads, keyDim]`. With fewer queries than keys, they are the last tokens. */
  q: Float32Array;
  /** `[keys, kvHeads, keyDim]` */
  k: Float32Array;
  /** `[keys, kvHeads, valueDim]`. Left out with `valueInKey`. */
  v?: Float32Array;
  /** `[queries, queryHeads, valueDim]`, to fill in place of a new array. */
  out?: Float32Array;
  /** Default true. */
  causal?: boolean;
}

const FIELDS = ['q', 'k', 'v', 'out', 'causal', ...ATTENTION_FIELDS, ...MACHINE_FIELDS] as const;

function toCall(options: AttentionOptions) {
  const given = check.fields('options', options, FIELDS);
  const { causal = true } = given;
  const layer = toAttentionLayer('', given, defaultsOf('f32'));
  const q = check.floats('q', given.q);
  return {
    settings: { layer, causal: check.boolean('causal', causal), ...toMachine(given) },
    q,
    k: check.floats('k', given.k),
    v: check.optionalFloats('v', given.v),
    out: check.optionalFloats('out', given.out),
    // The addon refuses a head size above this, and says so.
    outLength: layer.valueDim > 1024 ? 0 : Math.floor(q.length / layer.keyDim) * layer.valueDim,
  };
}

/** Attention with no cache, computed off the event loop. K and V are kept in f32 unless told otherwise. */
export async function attention(options: AttentionOptions): Promise<Float32Array> {
  const { settings, q, k, v, out, outLength } = toCall(options);
  return computeInto(out, outLength, (result) => addon.attention(settings, q, k, v, result));
}

/** The same as `attention`, but blocks. */
export function attentionSync(options: AttentionOptions): Float32Array {
  const { settings, q, k, v, outLength, out = new Float32Array(outLength) } = toCall(options);
  addon.attentionSync(settings, q, k, v, out);
  return out;
}
