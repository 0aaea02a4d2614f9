// The settings and tensors of the models that are written with random weights.
import type { Metadata } from '../../../lib/gguf/convert/writer.js';

/** A tensor without data. One with `fill` has that value throughout, in f32; the others are random matrices. */
export interface Slot {
  name: string;
  shape: number[];
  fill?: number;
}

export interface Shapes {
  architecture: string;
  vocab: number;
  width: number;
  /** Without the architecture's prefix. */
  settings: Metadata;
  others: Slot[];
  /** Default true. */
  hasOutputNorm?: boolean;
  blocks: Slot[][];
}

export const matrix = (name: string, ...shape: number[]): Slot => ({ name: `${name}.weight`, shape });
export const filled = (name: string, fill: number, ...shape: number[]): Slot => ({ name, shape, fill });
export const norm = (name: string, size: number) => filled(`${name}.weight`, 1, size);

export const feedForward = (width: number, hidden: number) => [
  matrix('ffn_gate', width, hidden),
  matrix('ffn_up', width, hidden),
  matrix('ffn_down', hidden, width),
];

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

type Sizes = Record<'width' | 'hidden' | 'heads' | 'kvHeads' | 'dim' | 'layers' | 'vocab', number>;

/** A Llama, or with `experts` a Qwen 3 MoE. */
export function decoder(sizes: Sizes, experts?: { count: number; used: number }): Shapes {
  const { width, hidden, heads, kvHeads, dim, layers, vocab } = sizes;
  const mixture = ({ count }: { count: number }) => [
    norm('attn_q_norm', dim),
    norm('attn_k_norm', dim),
    matrix('ffn_gate_inp', width, count),
    matrix('ffn_gate_exps', width, hidden, count),
    matrix('ffn_up_exps', width, hidden, count),
    matrix('ffn_down_exps', hidden, width, count),
  ];
  return {
    architecture: experts ? 'qwen3moe' : 'llama',
    vocab,
    width,
    settings: {
      context_length: 131_072,
      feed_forward_length: hidden,
      expert_count: experts?.count,
      expert_used_count: experts?.used,
      expert_feed_forward_length: experts && hidden,
      'attention.head_count': heads,
      'attention.head_count_kv': kvHeads,
      'attention.key_length': dim,
      'attention.value_length': dim,
    },
    others: [],
    blocks: Array.from({ length: layers }, () => [
      norm('attn_norm', width),
      norm('ffn_norm', width),
      matrix('attn_q', width, heads * dim),
      matrix('attn_k', width, kvHeads * dim),
      matrix('attn_v', width, kvHeads * dim),
      matrix('attn_output', heads * dim, width),
      ...(experts ? mixture(experts) : feedForward(width, hidden)),
    ]),
  };
}

export const MODELS = {
  'qwen3.5-0.8b': qwen35(),
  'gemma4-e2b': gemma4(),
  dense: decoder({ width: 4096, hidden: 12_288, heads: 32, kvHeads: 8, dim: 128, layers: 4, vocab: 16_000 }),
  'experts-128': decoder(
    { width: 2048, hidden: 768, heads: 32, kvHeads: 4, dim: 128, layers: 4, vocab: 12_000 },
    { count: 128, used: 8 },
  ),
  'experts-32': decoder(
    { width: 2880, hidden: 2880, heads: 64, kvHeads: 8, dim: 64, layers: 2, vocab: 16_000 },
    { count: 32, used: 4 },
  ),
};
