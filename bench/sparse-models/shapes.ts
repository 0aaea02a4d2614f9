// A few layers of each sparse model, with its real attention and indexer.
import { feedForward, filled, matrix, norm, type Shapes } from '../gguf/random/shapes.js';

const VOCAB = 16_000;
const INDEX_DIM = 128;
const BUDGET = { 'attention.indexer.key_length': INDEX_DIM, 'attention.indexer.top_k': 2048 };

type LatentSizes = Record<'width' | 'heads' | 'queryRank' | 'keyDim' | 'valueDim' | 'indexHeads', number>;

/** Layers of MLA under DSA. Each has a dense feed-forward as wide as a token's nine experts together. */
function dsa(architecture: string, sizes: LatentSizes, layers: number): Shapes {
  const { width, heads, queryRank, keyDim, valueDim, indexHeads } = sizes;
  const [latent, rotated, hidden] = [512, 64, 9 * 2048];
  const block = [
    norm('attn_norm', width),
    matrix('attn_q_a', width, queryRank),
    norm('attn_q_a_norm', queryRank),
    matrix('attn_q_b', queryRank, heads * keyDim),
    matrix('attn_kv_a_mqa', width, latent + rotated),
    norm('attn_kv_a_norm', latent),
    matrix('attn_k_b', keyDim - rotated, latent, heads),
    matrix('attn_v_b', latent, valueDim, heads),
    matrix('attn_output', heads * valueDim, width),
    matrix('indexer.attn_q_b', queryRank, indexHeads * INDEX_DIM),
    matrix('indexer.attn_k', width, INDEX_DIM),
    norm('indexer.k_norm', INDEX_DIM),
    filled('indexer.k_norm.bias', 0, INDEX_DIM),
    matrix('indexer.proj', width, indexHeads),
    norm('ffn_norm', width),
    ...feedForward(width, hidden),
  ];
  return {
    architecture,
    vocab: VOCAB,
    width,
    settings: {
      ...BUDGET,
      context_length: 163_840,
      feed_forward_length: hidden,
      leading_dense_block_count: layers,
      expert_count: 256,
      expert_used_count: 8,
      expert_shared_count: 1,
      expert_feed_forward_length: 2048,
      expert_gating_func: 2,
      'attention.head_count': heads,
      'attention.head_count_kv': 1,
      'attention.q_lora_rank': queryRank,
      'attention.kv_lora_rank': latent,
      'attention.key_length': latent + rotated,
      'attention.value_length': latent,
      'attention.key_length_mla': keyDim,
      'attention.value_length_mla': valueDim,
      'attention.indexer.head_count': indexHeads,
      'rope.dimension_count': rotated,
    },
    others: [],
    blocks: Array(layers).fill(block),
  };
}

/** Three recurrent layers and one of QSA, as in the model. Its width and its experts are assumed. */
function qwen4exp(): Shapes {
  const [width, heads, kvHeads, dim, indexHeads] = [2560, 24, 2, 256, 4];
  const [streams, rank, experts, hidden] = [4, 256, 64, 768];
  const [keyHeads, valueHeads, linearDim, convolution] = [16, 48, 128, 4];
  const [inner, convolved] = [valueHeads * linearDim, (2 * keyHeads + valueHeads) * linearDim];
  const mixer = (name: string, down: string, rows: number) => [
    norm(`${name}_norm`, streams * width),
    matrix(`${name}_${down}`, streams * width, rows),
    matrix(`${name}_up`, rank, streams * width),
  ];
  const deltaRule = [
    matrix('attn_qkv_gate', width, convolved + inner),
    matrix('ssm_beta_alpha', width, 2 * valueHeads),
    matrix('ssm_out', inner, width),
    filled('ssm_conv1d.weight', 1 / convolution, convolution, convolved),
    filled('ssm_dt.bias', 0, valueHeads),
    filled('ssm_a', -0.1, valueHeads),
    norm('ssm_norm', linearDim),
  ];
  const attention = [
    matrix('attn_q', width, 2 * heads * dim),
    matrix('attn_k', width, kvHeads * dim),
    matrix('attn_v', width, kvHeads * dim),
    matrix('attn_output', heads * dim, width),
    matrix('indexer.q_proj', width, indexHeads * INDEX_DIM),
    matrix('indexer.k_proj', width, INDEX_DIM),
    ...['attn_q_norm', 'attn_k_norm'].map((name) => norm(name, dim)),
    ...['indexer.q_norm', 'indexer.k_norm'].map((name) => norm(name, INDEX_DIM)),
  ];
  const mixture = [
    matrix('ffn_gate_inp', width, experts),
    matrix('ffn_gate_inp_shexp', width, 1),
    ...feedForward(width, hidden).flatMap(({ name, shape }) => [
      { name: name.replace('.', '_exps.'), shape: [...shape, experts] },
      { name: name.replace('.', '_shexp.'), shape },
    ]),
  ];
  return {
    architecture: 'qwen4exp',
    vocab: VOCAB,
    width,
    settings: {
      ...BUDGET,
      context_length: 262_144,
      feed_forward_length: hidden,
      expert_count: experts,
      expert_used_count: 10,
      expert_feed_forward_length: hidden,
      expert_shared_feed_forward_length: hidden,
      'hyper_connection.count': streams,
      'hyper_connection.low_rank': rank,
      'attention.head_count': heads,
      'attention.head_count_kv': kvHeads,
      'attention.key_length': dim,
      'attention.value_length': dim,
      'attention.indexer.head_count': indexHeads,
      'attention.compress_ratios': Int32Array.of(0, 0, 4, 0),
      'attention.recurrent_layers': [true, true, false, true],
      'rope.dimension_count': dim / 4,
      'rope.dimension_sections': Int32Array.of(11, 11, 10, 0),
      'rope.freq_base': { f32: 1e7 },
      'ssm.conv_kernel': convolution,
      'ssm.inner_size': inner,
      'ssm.state_size': linearDim,
      'ssm.time_step_rank': valueHeads,
      'ssm.group_count': keyHeads,
    },
    others: mixer('output_hc', 'down', rank),
    hasOutputNorm: false,
    blocks: [deltaRule, deltaRule, attention, deltaRule].map((mixing) => [
      ...['hc_attn', 'hc_ffn'].flatMap((name) => mixer(name, 'down_inject', rank + streams)),
      ...mixing,
      ...mixture,
    ]),
  };
}

interface SparseModel {
  title: string;
  shapes: Shapes;
  /**
   * For pagewise's prefill. It skips the last layer's attention for a prompt's tokens, which would flatter it on so
   * few layers. So it gets one layer more than llama.cpp.
   */
  longer?: Shapes;
}

const ofDsa = (title: string, architecture: string, sizes: LatentSizes): SparseModel => ({
  title,
  shapes: dsa(architecture, sizes, 2),
  longer: dsa(architecture, sizes, 3),
});

export const SPARSE_MODELS = {
  qwen4exp: { title: 'Qwen3.8-Flash-Next', shapes: qwen4exp() } as SparseModel,
  deepseek32: ofDsa('DeepSeek V3.2', 'deepseek32', {
    width: 7168,
    heads: 128,
    queryRank: 1536,
    keyDim: 192,
    valueDim: 128,
    indexHeads: 64,
  }),
  'glm-dsa': ofDsa('GLM-5', 'glm-dsa', {
    width: 6144,
    heads: 64,
    queryRank: 2048,
    keyDim: 256,
    valueDim: 256,
    indexHeads: 32,
  }),
};
