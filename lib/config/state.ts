// The size of a recurrent layer's state.
import type { RecurrentLayer } from '../layer-types.js';
import type { Model } from './model.js';

const DTYPE_BYTES = { float32: 4, float16: 2, bfloat16: 2 };

/** With no dtype stated, float32 leaves room for any. */
export function activationBytes({ config, wrapper }: Model): number {
  for (const fields of wrapper ? [wrapper, config] : [config]) {
    const name = ['dtype', 'torch_dtype'].find((candidate) => fields.has(candidate));
    if (name) return fields.choice(name, 'dtype', DTYPE_BYTES);
  }
  return DTYPE_BYTES.float32;
}

/** transformers keeps a recurrence in float32, and a convolution's last inputs in the model's dtype. */
export function recurrentLayer(
  model: Model,
  recurrenceValues: number,
  convolutionValues: number,
): RecurrentLayer {
  return { stateBytes: recurrenceValues * DTYPE_BYTES.float32 + convolutionValues * activationBytes(model) };
}
