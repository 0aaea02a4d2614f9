// Writes a file with a model's shapes and random weights, which runs at that model's speed.
import {
  bytesOf,
  F32,
  type Metadata,
  sizeOf,
  type Tensor,
  writeGguf,
} from '../../../lib/gguf/convert/writer.js';
import { type MixName, typeIn } from './mixes.js';
import { matrix, norm, type Shapes } from './shapes.js';
import { randomTensor } from './weights.js';

interface Extras {
  /** The tokenizer's metadata. By default there is none, which llama.cpp and ik_llama.cpp both accept. */
  tokenizer?: Metadata;
  /** By default the embeddings are the output layer too. */
  output?: Tensor;
}

export async function writeRandomModel(path: string, shapes: Shapes, mix: MixName, extras: Extras = {}) {
  const { architecture, vocab, width, settings, others, blocks, hasOutputNorm = true } = shapes;
  const { tokenizer = { 'tokenizer.ggml.model': 'none' }, output } = extras;
  const own = {
    ...settings,
    vocab_size: vocab,
    embedding_length: width,
    block_count: blocks.length,
    'attention.layer_norm_rms_epsilon': { f32: 1e-6 },
  };
  const slots = [
    matrix('token_embd', width, vocab),
    ...(hasOutputNorm ? [norm('output_norm', width)] : []),
    ...others,
    ...blocks.flatMap((block, index) =>
      block.map((slot) => ({ ...slot, name: `blk.${index}.${slot.name}` })),
    ),
  ];
  const names = slots.map(({ name }) => name);
  const tensors = slots.map(({ name, shape, fill }): Tensor => {
    if (fill === undefined) return randomTensor(name, shape, typeIn(mix, name, names));
    const data = () => [bytesOf(new Float32Array(sizeOf({ shape, type: F32 }) / 4).fill(fill))];
    return { name, shape, type: F32, data };
  });
  await writeGguf(
    path,
    {
      'general.architecture': architecture,
      ...tokenizer,
      ...Object.fromEntries(Object.entries(own).map(([key, value]) => [`${architecture}.${key}`, value])),
    },
    output ? [...tensors, output] : tensors,
  );
}
