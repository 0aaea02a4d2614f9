// Turns a checkpoint's tensors into llama.cpp's layouts and types.
import { show } from '../../checks.js';
import { PagewiseError } from '../../errors.js';
import type { Decoder, Weight } from './decoder.js';
import { quantizeQ8 } from './quantize.js';
import type { SourceTensor } from './safetensors.js';
import { bytesOf, F32, Q8_0, type Tensor } from './writer.js';

/** Values converted at a time, so that the event loop is never blocked for long. */
const PIECE_VALUES = 2 ** 19;

/** transformers' RoPE pairs row i of a head with row i + half, and llama.cpp's pairs neighbouring rows. */
function interleave(head: Float32Array, rows: number): Float32Array {
  const columns = head.length / rows;
  const result = new Float32Array(head.length);
  for (let row = 0; row < rows; row++) {
    const from = (row >> 1) + ((row % 2) * rows) / 2;
    result.set(head.subarray(from * columns, (from + 1) * columns), row * columns);
  }
  return result;
}

function convert({ source, targets, shape, headDim }: Weight, input: SourceTensor): Tensor[] {
  const [rows, columns = 1] = shape;
  const expected = shape.with(0, rows * targets.length);
  if (input.shape.join() !== expected.join())
    throw new RangeError(`${source} must have the shape [${expected}], got [${input.shape}]`);
  // Vectors stay in f32, as does a matrix whose rows are not whole blocks.
  const type = columns % Q8_0.blockValues === 0 ? Q8_0 : F32;
  const step = headDim ?? Math.ceil(PIECE_VALUES / columns);
  async function* data(firstRow: number) {
    for (let row = 0; row < rows; row += step) {
      const read = await input.read((firstRow + row) * columns, Math.min(step, rows - row) * columns);
      const values = headDim ? interleave(read, headDim) : read;
      yield type === F32 ? bytesOf(values) : quantizeQ8(values, source);
    }
  }
  return targets.map((name, index) => ({
    name,
    shape: shape.toReversed(),
    type,
    data: () => data(index * rows),
  }));
}

/** The weights must be just those that the config calls for. */
export function convertWeights(
  { weights, ropeFactors }: Decoder,
  sources: Map<string, SourceTensor>,
): Tensor[] {
  const known = new Set(weights.map(({ source }) => source));
  // transformers ignores these too: a tied head's copy, and the frequencies that old versions saved.
  const isSpare = (name: string) => name === 'lm_head.weight' || name.endsWith('.rotary_emb.inv_freq');
  const unknown = [...sources.keys()].find((name) => !known.has(name) && !isSpare(name));
  if (unknown)
    throw new PagewiseError(
      'UNSUPPORTED',
      `the weight ${show(unknown)} is no part of the model in config.json`,
    );
  const tensors = weights.flatMap((weight) => {
    const tensor = sources.get(weight.source);
    if (!tensor) throw new RangeError(`the weight ${weight.source} is missing`);
    return convert(weight, tensor);
  });
  if (!ropeFactors) return tensors;
  return [
    ...tensors,
    { name: 'rope_freqs.weight', shape: [ropeFactors.length], type: F32, data: () => [bytesOf(ropeFactors)] },
  ];
}
