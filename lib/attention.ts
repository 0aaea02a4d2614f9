import { addon } from './addon.js';
import * as check from './checks.js';
import type { AttentionLayer } from './layer-types.js';
import { ATTENTION_FIELDS, defaultsOf, toAttentionLayer } from './layers.js';
import { MACHINE_FIELDS, type MachineOptions, toMachine } from './machine.js';
import { ATTEND_FIELDS, type AttendInput, computeInto, outLength, toTensors } from './tensors.js';

/** With fewer queries than keys, the queries are the last tokens. */
export interface AttentionOptions extends AttendInput, Omit<AttentionLayer, 'sharesKvWith'>, MachineOptions {
  k: Float32Array;
  /** Default true. */
  causal?: boolean;
}

const FIELDS = ['causal', ...ATTEND_FIELDS, ...ATTENTION_FIELDS, ...MACHINE_FIELDS] as const;

function toCall(options: AttentionOptions) {
  const given = check.fields('options', options, FIELDS);
  const { causal = true } = given;
  const layer = toAttentionLayer('', given, defaultsOf('f32'));
  const tensors = toTensors(given);
  check.floats('k', given.k);
  return {
    ...tensors,
    settings: { layer, causal: check.boolean('causal', causal), ...toMachine(given) },
    length: outLength(tensors.queried, layer),
  };
}

/** Attention with no cache, computed off the event loop. K and V are kept in f32 unless told otherwise. */
export async function attention(options: AttentionOptions): Promise<Float32Array> {
  const { settings, stored, queried, length, ...outs } = toCall(options);
  return computeInto(outs, length, (...outputs) =>
    addon.attention(settings, ...stored, ...queried, ...outputs),
  );
}

/** The same as `attention`, but blocks. */
export function attentionSync(options: AttentionOptions): Float32Array {
  const { settings, stored, queried, length, out = new Float32Array(length), selectedOut } = toCall(options);
  addon.attentionSync(settings, ...stored, ...queried, out, selectedOut);
  return out;
}
