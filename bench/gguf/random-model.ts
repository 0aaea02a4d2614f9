// Writes a Q4_0 file with a published model's shapes and random weights, which runs at that model's speed.
// Usage: tsx bench/gguf/random-model.ts qwen3.5-0.8b|gemma4-e2b FILE [--blocks N] [--tokenizer OWNER/NAME]
import { createHash } from 'node:crypto';
import { parseArgs } from 'node:util';
import * as check from '../../lib/checks.js';
import {
  bytesOf,
  F32,
  type Metadata,
  sizeOf,
  type Tensor,
  writeGguf,
} from '../../lib/gguf/convert/writer.js';
import { borrowTokenizer } from './borrowed-tokenizer.js';

const Q4_0 = { id: 2, blockValues: 32, blockBytes: 18 };
// 2^-8 in f16. With codes from -8 to 7, weights are about 0.02, as in a trained model.
const Q4_SCALE = 0x1c00;

/** Speed does not depend on the values, so one stretch of blocks is repeated. */
const BLOCKS = Uint16Array.from(
  new Uint16Array(createHash('shake256', { outputLength: 100_003 * Q4_0.blockBytes }).digest().buffer),
  (codes, i) => (i % (Q4_0.blockBytes / 2) === 0 ? Q4_SCALE : codes),
);

function matrix(name: string, ...shape: number[]): Tensor {
  function* data() {
    for (let left = sizeOf({ shape, type: Q4_0 }); left > 0; left -= BLOCKS.byteLength) {
      yield bytesOf(BLOCKS).subarray(0, left);
    }
  }
  return { name: `${name}.weight`, shape, type: Q4_0, data };
}

/**
 * An output layer that gives a logit of 0 to every token but whole words. Arbitrary tokens would seldom
 * tokenize back to themselves, unlike a trained model's, so a server that caches by token would miss its own
 * replies.
 */
function wordsOnly(width: number, tokens: string[]): Tensor {
  const rowBytes = sizeOf({ shape: [width], type: Q4_0 });
  const rows = Math.floor(BLOCKS.byteLength / rowBytes);
  const random = (row: number) => bytesOf(BLOCKS).subarray(row * rowBytes, (row + 1) * rowBytes);
  const zeros = new Uint8Array(rowBytes);
  const data = () =>
    tokens.map((text, token) => (/^[Ġ▁][a-z]{3,}$/.test(text) ? random(token % rows) : zeros));
  return { ...matrix('output', width, tokens.length), data };
}

function filled(name: string, value: number, ...shape: number[]): Tensor {
  const data = () => [bytesOf(new Float32Array(sizeOf({ shape, type: F32 }) / 4).fill(value))];
  return { name, shape, type: F32, data };
}

const norm = (name: string, size: number) => filled(`${name}.weight`, 1, size);

const feedForward = (width: number, hidden: number) => [
  matrix('ffn_gate', width, hidden),
  matrix('ffn_up', width, hidden),
  matrix('ffn_down', hidden, width),
];

interface Shapes {
  architecture: string;
  vocab: number;
  width: number;
  /** Without the architecture's prefix. */
  settings: Metadata;
  others: Tensor[];
  blocks: Tensor[][];
}

function qwen35(): Shapes {
  const [width, hidden, heads, kvHeads, dim] = [1024, 3584, 8, 2, 256];
  const [linearHeads, linearDim, convolution] = [16, 128, 4];
  const inner = linearHeads * linearDim;
  const attention = [
    // Half of it is the output's gate.
    matrix('attn_q', width, 2 * heads * dim),
    matrix('attn_k', width, kvHeads * dim),
    matrix('attn_v', width, kvHeads * dim),
    matrix('attn_output', heads * dim, width),
    norm('attn_q_norm', dim),
    norm('attn_k_norm', dim),
  ];
  const deltaRule = [
    matrix('attn_qkv', width, 3 * inner),
    matrix('attn_gate', width, inner),
    matrix('ssm_alpha', width, linearHeads),
    matrix('ssm_beta', width, linearHeads),
    matrix('ssm_out', inner, width),
    filled('ssm_conv1d.weight', 1 / convolution, convolution, 3 * inner),
    filled('ssm_dt.bias', 0, linearHeads),
    filled('ssm_a', -0.1, linearHeads),
    norm('ssm_norm', linearDim),
  ];
  return {
    architecture: 'qwen35',
    vocab: 248_320,
    width,
    settings: {
      context_length: 262_144,
      feed_forward_length: hidden,
      full_attention_interval: 4,
      'attention.head_count': heads,
      'attention.head_count_kv': kvHeads,
      'attention.key_length': dim,
      'attention.value_length': dim,
      'rope.dimension_count': dim / 4,
      'rope.dimension_sections': Int32Array.of(11, 11, 10, 0),
      'rope.freq_base': { f32: 1e7 },
      'ssm.conv_kernel': convolution,
      'ssm.inner_size': inner,
      'ssm.state_size': linearDim,
      'ssm.time_step_rank': linearHeads,
      'ssm.group_count': linearHeads,
    },
    others: [],
    blocks: Array.from({ length: 24 }, (_, block) => [
      norm('attn_norm', width),
      norm('post_attention_norm', width),
      ...(block % 4 === 3 ? attention : deltaRule),
      ...feedForward(width, hidden),
    ]),
  };
}

function gemma4(): Shapes {
  const [vocab, width, heads, perLayer, storing, fullDim, windowDim] = [262_144, 1536, 8, 256, 15, 512, 256];
  const layers = Array.from({ length: 35 }, (_, block) => {
    const slides = block % 5 !== 4;
    const stores = block < storing;
    return { slides, stores, dim: slides ? windowDim : fullDim, hidden: stores ? 6144 : 12_288 };
  });
  return {
    architecture: 'gemma4',
    vocab,
    width,
    settings: {
      context_length: 131_072,
      feed_forward_length: Uint32Array.from(layers, ({ hidden }) => hidden),
      embedding_length_per_layer_input: perLayer,
      final_logit_softcapping: { f32: 30 },
      'attention.head_count': heads,
      'attention.head_count_kv': 1,
      'attention.key_length': fullDim,
      'attention.value_length': fullDim,
      'attention.key_length_swa': windowDim,
      'attention.value_length_swa': windowDim,
      'attention.sliding_window': 512,
      'attention.sliding_window_pattern': layers.map(({ slides }) => slides),
      'attention.shared_kv_layers': layers.length - storing,
      'rope.dimension_count': fullDim,
      'rope.dimension_count_swa': windowDim,
      'rope.freq_base': { f32: 1e6 },
      'rope.freq_base_swa': { f32: 1e4 },
    },
    others: [
      matrix('per_layer_token_embd', perLayer * layers.length, vocab),
      matrix('per_layer_model_proj', width, perLayer * layers.length),
      norm('per_layer_proj_norm', perLayer),
      norm('rope_freqs', fullDim / 2),
    ],
    blocks: layers.map(({ stores, dim, hidden }) => [
      ...['attn_norm', 'post_attention_norm', 'ffn_norm', 'post_ffw_norm', 'post_norm'].map((name) =>
        norm(name, width),
      ),
      matrix('attn_q', width, heads * dim),
      // Gemma 4 does not scale its scores, so this keeps them as small as a trained model's.
      filled('attn_q_norm.weight', dim ** -0.5, dim),
      ...(stores
        ? [matrix('attn_k', width, dim), matrix('attn_v', width, dim), norm('attn_k_norm', dim)]
        : []),
      matrix('attn_output', heads * dim, width),
      matrix('inp_gate', width, perLayer),
      matrix('proj', perLayer, width),
      ...feedForward(width, hidden),
    ]),
  };
}

const MODELS = { 'qwen3.5-0.8b': qwen35, 'gemma4-e2b': gemma4 };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { blocks: { type: 'string' }, tokenizer: { type: 'string' } },
});
const [name, path] = positionals;
const shapes = MODELS[check.oneOf('the model', name, Object.keys(MODELS) as (keyof typeof MODELS)[])]();
const { architecture, width, settings, others } = shapes;
if (architecture !== 'qwen35' && (values.blocks ?? values.tokenizer) !== undefined)
  throw new RangeError('--blocks and --tokenizer are only for qwen3.5-0.8b');
const most = shapes.blocks.length;
// The fourth block is the first with attention.
const blocks = shapes.blocks.slice(0, check.integer('--blocks', Number(values.blocks ?? most), 4, most));
const borrowed = values.tokenizer === undefined ? undefined : await borrowTokenizer(values.tokenizer);
const vocab = borrowed?.tokens.length ?? shapes.vocab;
const own = {
  ...settings,
  vocab_size: vocab,
  embedding_length: width,
  block_count: blocks.length,
  'attention.layer_norm_rms_epsilon': { f32: 1e-6 },
};
await writeGguf(
  check.string('the file', path),
  {
    'general.architecture': architecture,
    // node-llama-cpp needs a vocabulary. This is llama.cpp's stand-in for one.
    ...(borrowed?.metadata ?? {
      'tokenizer.ggml.model': 'test',
      'tokenizer.ggml.tokens': Array.from({ length: vocab }, (_, token) => `token ${token}`),
    }),
    ...Object.fromEntries(Object.entries(own).map(([key, value]) => [`${architecture}.${key}`, value])),
  },
  [
    matrix('token_embd', width, vocab),
    norm('output_norm', width),
    ...(borrowed ? [wordsOnly(width, borrowed.tokens)] : []),
    ...others,
    ...blocks.flatMap((tensors, block) =>
      tensors.map((tensor) => ({ ...tensor, name: `blk.${block}.${tensor.name}` })),
    ),
  ],
);
