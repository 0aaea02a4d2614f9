import { addon } from './addon.js';
import * as check from './checks.js';
import type { AttentionLayer } from './layer-types.js';
import { ATTENTION_FIELDS, defaultsOf, toAttentionLayer } from './layers.js';
import { MACHINE_FIELDS, type MachineOptions, toMachine } from './machine.js';
import { type Tensor, toTensor } from './tensor-view.js';
import { type AttendInput, computeAsync, computeSync, TENSOR_FIELDS } from './tensors.js';

/** With fewer queries than keys, the queries are the last tokens. */
export interface AttentionOptions<In extends Tensor = Float32Array, Out extends Tensor = Float32Array>
  extends Omit<AttendInput<In, Out>, 'lastTokens'>,
    Omit<AttentionLayer, 'sharesKvWith'>,
    MachineOptions {
  k: In;
  /** Default true. */
  causal?: boolean;
}

const FIELDS = ['causal', ...TENSOR_FIELDS, ...ATTENTION_FIELDS, ...MACHINE_FIELDS] as const;

function toCall(options: AttentionOptions<Tensor, Tensor>) {
  const given = check.fields('options', options, FIELDS);
  const { causal = true } = given;
  const layer = toAttentionLayer('', given, defaultsOf('f32'));
  toTensor('k', given.k);
  return { given, settings: { layer, causal: check.boolean('causal', causal), ...toMachine(given) } };
}

/** Attention with no cache, computed off the event loop. K and V are kept in f32 unless told otherwise. */
export async function attention<Out extends Tensor = Float32Array>(
  options: AttentionOptions<Tensor, Out>,
): Promise<NoInfer<Out>> {
  const { given, settings } = toCall(options);
  return computeAsync<Out>(given, settings.layer, (tensors) => addon.attention(settings, ...tensors));
}

/** The same as `attention`, but blocks. */
export function attentionSync<Out extends Tensor = Float32Array>(
  options: AttentionOptions<Tensor, Out>,
): NoInfer<Out> {
  const { given, settings } = toCall(options);
  return computeSync<Out>(given, settings.layer, (tensors) => addon.attentionSync(settings, ...tensors));
}
