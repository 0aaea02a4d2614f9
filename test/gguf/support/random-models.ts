// Small models with random weights, for the kinds of layer that the fixtures lack.
import { join } from 'node:path';
import { bytesOf, F32, type Metadata, type Tensor, writeGguf } from '../../../lib/gguf/convert/writer.js';
import { temporaryFolder } from '../../support/folders.js';
import { generator, normals } from '../../support/numbers.js';

type Shapes = Record<string, number[]>;

interface Recipe {
  architecture: string;
  /** Without the architecture's prefix. */
  settings?: Metadata;
  block: Shapes;
  others?: Shapes;
}

export const VOCAB = 300;
// Four query heads and two KV heads of 16 columns.
const [WIDTH, KV_WIDTH, HIDDEN] = [64, 32, 48];

const NORMS = { 'attn_norm.weight': [WIDTH], 'ffn_norm.weight': [WIDTH] };
const ATTENTION = {
  'attn_q.weight': [WIDTH, WIDTH],
  'attn_k.weight': [WIDTH, KV_WIDTH],
  'attn_v.weight': [WIDTH, KV_WIDTH],
  'attn_output.weight': [WIDTH, WIDTH],
};
const FEED_FORWARD = {
  'ffn_gate.weight': [WIDTH, HIDDEN],
  'ffn_up.weight': [WIDTH, HIDDEN],
  'ffn_down.weight': [HIDDEN, WIDTH],
};
const DECODER = { ...NORMS, ...ATTENTION, ...FEED_FORWARD };
const PLAMO_BLOCK = {
  ...NORMS,
  'ffn_up.weight': [WIDTH, 2 * HIDDEN],
  'ffn_down.weight': [HIDDEN, WIDTH],
  post_attention_norm: [WIDTH],
  post_ffw_norm: [WIDTH],
};
const EXPERTS = { expert_count: 2, expert_used_count: 2, expert_feed_forward_length: HIDDEN };
const YARN = {
  'rope.scaling.type': 'yarn',
  'rope.scaling.factor': { f32: 8 },
  'rope.scaling.original_context_length': 256,
};

const inBlock = (index: number, shapes: Shapes): Shapes =>
  Object.fromEntries(Object.entries(shapes).map(([name, shape]) => [`blk.${index}.${name}`, shape]));

const WIDE_ATTENTION = {
  'attn_norm.weight': [256],
  'attn_q.weight': [256, 256],
  'attn_k.weight': [256, 128],
  'attn_v.weight': [256, 128],
  'attn_output.weight': [256, 256],
  'ffn_norm.weight': [256],
};
const wideFeedForward = (suffix: string, ...experts: number[]): Shapes =>
  Object.fromEntries(
    ['gate', 'up', 'down'].map((name) => [`ffn_${name}${suffix}.weight`, [256, 256, ...experts]]),
  );

const MLA = {
  architecture: 'deepseek2',
  settings: {
    ...EXPERTS,
    expert_shared_count: 1,
    leading_dense_block_count: 99,
    'attention.head_count_kv': 1,
    'attention.q_lora_rank': 0,
    'attention.kv_lora_rank': 32,
    'attention.key_length': 40,
    'attention.value_length': 32,
    'attention.key_length_mla': 24,
    'attention.value_length_mla': 16,
    'rope.dimension_count': 8,
  },
  block: {
    ...NORMS,
    ...FEED_FORWARD,
    'attn_q.weight': [WIDTH, 4 * 24],
    'attn_kv_a_mqa.weight': [WIDTH, 40],
    'attn_kv_a_norm.weight': [32],
    'attn_k_b.weight': [16, 32, 4],
    'attn_v_b.weight': [32, 16, 4],
    'attn_output.weight': [WIDTH, WIDTH],
  },
};

export const RECIPES = {
  llama: { architecture: 'llama', block: DECODER },
  llama3: { architecture: 'llama', block: DECODER, others: { 'rope_freqs.weight': [8] } },
  smolLm3: { architecture: 'smollm3', block: DECODER },
  yarn: { architecture: 'qwen2', settings: YARN, block: DECODER },
  longRope: {
    architecture: 'llama',
    settings: { 'rope.scaling.type': 'longrope', 'rope.scaling.original_context_length': 4096 },
    block: DECODER,
    others: { 'rope_factors_long.weight': [8], 'rope_factors_short.weight': [8] },
  },
  gemma2: {
    architecture: 'gemma2',
    settings: { 'attention.sliding_window': 4096, attn_logit_softcapping: { f32: 2 } },
    block: { ...DECODER, 'post_attention_norm.weight': [WIDTH], 'post_ffw_norm.weight': [WIDTH] },
  },
  llama4: { architecture: 'llama4', settings: { ...EXPERTS, interleave_moe_layer_step: 0 }, block: DECODER },
  gptOss: {
    architecture: 'gpt-oss',
    settings: { ...EXPERTS, 'attention.sliding_window': 24 },
    block: {
      ...ATTENTION,
      'attn_norm.weight': [WIDTH],
      'attn_output.bias': [WIDTH],
      'attn_sinks.weight': [4],
      'post_attention_norm.weight': [WIDTH],
      'ffn_gate_inp.weight': [WIDTH, 2],
      'ffn_gate_inp.bias': [2],
      'ffn_gate_exps.weight': [WIDTH, HIDDEN, 2],
      'ffn_gate_exps.bias': [HIDDEN, 2],
      'ffn_up_exps.weight': [WIDTH, HIDDEN, 2],
      'ffn_up_exps.bias': [HIDDEN, 2],
      'ffn_down_exps.weight': [HIDDEN, WIDTH, 2],
      'ffn_down_exps.bias': [WIDTH, 2],
    },
    others: { 'output.weight': [WIDTH, VOCAB] },
  },
  mla: MLA,
  // Layer 0 has an indexer, whose selection layer 1 takes too. Then come two more such layers.
  glm: {
    architecture: 'glm-dsa',
    settings: {
      ...MLA.settings,
      'attention.q_lora_rank': 32,
      'attention.indexer.head_count': 16,
      'attention.indexer.key_length': 64,
      'attention.indexer.top_k': 24,
      'attention.indexer.types': Uint32Array.of(1, 0, 1, 0),
    },
    block: {
      ...Object.fromEntries(Object.entries(MLA.block).filter(([name]) => name !== 'attn_q.weight')),
      'attn_q_a.weight': [WIDTH, 32],
      'attn_q_a_norm.weight': [32],
      'attn_q_b.weight': [32, 4 * 24],
      'indexer.attn_q_b.weight': [32, 16 * 64],
      'indexer.attn_k.weight': [WIDTH, 64],
      'indexer.k_norm.weight': [64],
      'indexer.k_norm.bias': [64],
      'indexer.proj.weight': [WIDTH, 16],
    },
  },
  mamba: {
    architecture: 'mamba',
    settings: {
      'attention.head_count': 0,
      'attention.head_count_kv': 0,
      'ssm.conv_kernel': 4,
      'ssm.inner_size': 2 * WIDTH,
      'ssm.state_size': 16,
      'ssm.time_step_rank': 8,
    },
    block: {
      'attn_norm.weight': [WIDTH],
      'ssm_in.weight': [WIDTH, 4 * WIDTH],
      'ssm_conv1d.weight': [4, 2 * WIDTH],
      'ssm_conv1d.bias': [2 * WIDTH],
      'ssm_x.weight': [2 * WIDTH, 8 + 2 * 16],
      'ssm_dt.weight': [8, 2 * WIDTH],
      'ssm_dt.bias': [2 * WIDTH],
      ssm_a: [16, 2 * WIDTH],
      ssm_d: [2 * WIDTH],
      'ssm_out.weight': [2 * WIDTH, WIDTH],
    },
  },
  // To be written with one block, which is recurrent. The second attends.
  plamo2: {
    architecture: 'plamo2',
    settings: {
      block_count: 2,
      'attention.head_count_kv': Uint32Array.of(0, 2),
      'ssm.conv_kernel': 4,
      'ssm.inner_size': WIDTH,
      'ssm.state_size': 16,
      'ssm.time_step_rank': 4,
      'ssm.group_count': 0,
    },
    block: {
      ...PLAMO_BLOCK,
      'ssm_in.weight': [WIDTH, 2 * WIDTH],
      'ssm_conv1d.weight': [4, WIDTH],
      'ssm_x.weight': [WIDTH, 64 + 2 * 16],
      'ssm_dt.weight': [64, 4],
      'ssm_dt.bias': [4],
      ssm_a: [4],
      ssm_d: [4],
      ssm_dt_norm: [64],
      ssm_b_norm: [16],
      ssm_c_norm: [16],
      'ssm_out.weight': [WIDTH, WIDTH],
    },
    others: inBlock(1, {
      ...PLAMO_BLOCK,
      'attn_qkv.weight': [WIDTH, WIDTH + 2 * KV_WIDTH],
      'attn_q_norm.weight': [16, 4],
      'attn_k_norm.weight': [16, 2],
      'attn_output.weight': [WIDTH, WIDTH],
    }),
  },
  // Every row is whole blocks of any type. To be written with no blocks, since it has its own two: a dense one, and one
  // of experts. A token takes all of those, so that rounding cannot change its choice.
  wide: {
    architecture: 'ernie4_5-moe',
    settings: {
      block_count: 2,
      embedding_length: 256,
      feed_forward_length: 256,
      expert_feed_forward_length: 256,
      expert_count: 2,
      expert_used_count: 2,
      interleave_moe_layer_step: 1,
      leading_dense_block_count: 1,
    },
    block: {},
    others: {
      'token_embd.weight': [256, VOCAB],
      'output_norm.weight': [256],
      ...inBlock(0, { ...WIDE_ATTENTION, ...wideFeedForward('') }),
      ...inBlock(1, { ...WIDE_ATTENTION, ...wideFeedForward('_exps', 2), 'ffn_gate_inp.weight': [256, 2] }),
    },
  },
  alibi: { architecture: 'refact', block: DECODER },
  cogVlm: {
    architecture: 'cogvlm',
    settings: { 'attention.head_count_kv': 4 },
    block: {
      ...NORMS,
      ...FEED_FORWARD,
      'attn_qkv.weight': [WIDTH, 3 * WIDTH],
      'attn_output.weight': [WIDTH, WIDTH],
      'vis_attn_qkv.weight': [WIDTH, 3 * WIDTH],
      'vis_attn_output.weight': [WIDTH, WIDTH],
      'vis_gate.weight': [WIDTH, HIDDEN],
      'vis_up.weight': [WIDTH, HIDDEN],
      'vis_down.weight': [HIDDEN, WIDTH],
    },
  },
  bidirectional: { architecture: 'llama', settings: { 'attention.causal': false }, block: DECODER },
  oddHeads: {
    architecture: 'llama',
    settings: { 'attention.key_length': 12, 'attention.value_length': 12 },
    block: {
      ...DECODER,
      'attn_q.weight': [WIDTH, 48],
      'attn_k.weight': [WIDTH, 24],
      'attn_v.weight': [WIDTH, 24],
      'attn_output.weight': [48, WIDTH],
    },
  },
} satisfies Record<string, Recipe>;

function randomTensor([name, shape]: [string, number[]], seed: number): Tensor {
  const scaled = (value: number) => {
    // The rate at which Mamba's state fades.
    if (name.endsWith('ssm_a')) return -0.05 * Math.abs(value);
    return shape.length === 1 ? 1 + value / 4 : value / Math.sqrt(shape[0]);
  };
  const size = shape.reduce((product, length) => product * length);
  return { name, shape, type: F32, data: () => [bytesOf(normals(size, seed).map(scaled))] };
}

export function randomModel(name: keyof typeof RECIPES, blocks: number) {
  const { architecture, settings, block, others }: Recipe = RECIPES[name];
  const own: Metadata = {
    vocab_size: VOCAB,
    context_length: 32768,
    embedding_length: WIDTH,
    feed_forward_length: HIDDEN,
    block_count: blocks,
    'attention.head_count': 4,
    'attention.head_count_kv': 2,
    'attention.layer_norm_rms_epsilon': { f32: 1e-5 },
    ...settings,
  };
  const metadata: Metadata = { 'general.architecture': architecture, 'tokenizer.ggml.model': 'none' };
  for (const [key, value] of Object.entries(own)) metadata[`${architecture}.${key}`] = value;
  const shapes: Shapes = { 'token_embd.weight': [WIDTH, VOCAB], 'output_norm.weight': [WIDTH], ...others };
  for (let index = 0; index < blocks; index++) Object.assign(shapes, inBlock(index, block));
  return { metadata, tensors: Object.entries(shapes).map(randomTensor) };
}

/** A file that lasts until the test ends. */
export async function writeModel(metadata: Metadata, tensors: Tensor[]) {
  const path = join(temporaryFolder(), 'model.gguf');
  await writeGguf(path, metadata, tensors);
  return path;
}

export function writeRandomModel(name: keyof typeof RECIPES, blocks = 2, more: Metadata = {}) {
  const { metadata, tensors } = randomModel(name, blocks);
  return writeModel({ ...metadata, ...more }, tensors);
}

export function randomPrompt(length: number, seed: number) {
  const next = generator(seed);
  return Array.from({ length }, () => Math.floor(next() * VOCAB));
}
