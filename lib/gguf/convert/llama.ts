// The Llama architecture, from transformers' names and layouts to llama.cpp's.
import { show } from '../../checks.js';
import { llama, mistral } from '../../config/families/llama.js';
import type { Fields } from '../../config/fields.js';
import { FULL, readAttention } from '../../config/model.js';
import { commonRopeSource, readRope } from '../../config/rope.js';
import { PagewiseError } from '../../errors.js';
import { quantizeQ8 } from './quantize.js';
import type { SourceTensor } from './safetensors.js';
import { bytesOf, F32, type Metadata, Q8_0, type Tensor } from './writer.js';

const FAMILIES = new Map([
  ['llama', llama],
  ['mistral', mistral],
]);
/** These only rescale frequencies, which the `rope_freqs` tensor can express. YaRN also scales the scores. */
const ROPE_TYPES = ['default', 'linear', 'llama3'];
/** llama.cpp's number for a file that is mostly Q8_0. */
const FILE_TYPE = 7;
/** Values converted at a time, so that the event loop is never blocked for long. */
const PIECE_VALUES = 2 ** 19;

interface Weight {
  source: string;
  target: string;
  /** Rows, and then columns for a matrix. */
  shape: [number] | [number, number];
  /** Set for the q and k projections, whose rows must be reordered within each head for llama.cpp's RoPE. */
  headDim?: number;
}

export interface Architecture {
  vocabSize: number;
  metadata: Metadata;
  weights: Weight[];
  /** What each rotary frequency is divided by, unless it is 1 for all. */
  ropeFactors: Float32Array | undefined;
}

function withDefaults(given: Fields): Fields {
  const family = FAMILIES.get(given.string('model_type'));
  if (!family)
    throw given.unsupported(
      'model_type',
      'but only the Llama architecture is converted; name a GGUF repository',
    );
  const config = given.withDefaults({ ...family.defaults, hidden_act: 'silu', rms_norm_eps: 1e-6 });
  if (family.pattern(config, 0) !== FULL)
    throw config.unsupported('sliding_window', "but llama.cpp's Llama has no window");
  if (config.string('hidden_act') !== 'silu')
    throw config.unsupported('hidden_act', "but llama.cpp's Llama uses SiLU");
  if (config.has('quantization_config'))
    throw config.unsupported('quantization_config', 'but only plain weights are converted');
  return config;
}

function readFrequencies(config: Fields, headDim: number) {
  const source = commonRopeSource(config);
  const typeField = ['rope_type', 'type'].find((name) => source.parameters.has(name));
  const type = typeField ? source.parameters.string(typeField) : 'default';
  if (typeField && !ROPE_TYPES.includes(type)) {
    throw source.parameters.unsupported(typeField, `but only ${ROPE_TYPES.join(', ')} are converted`);
  }
  const { invFreq } = readRope(source, headDim);
  const theta = source.parameters.positive('rope_theta');
  const factors = Float32Array.from(
    invFreq,
    (frequency, pair) => theta ** ((-2 * pair) / headDim) / frequency,
  );
  return { theta, ropeFactors: type === 'default' ? undefined : factors };
}

/** Refuses a config that llama.cpp's Llama would not compute as transformers does. */
export function readArchitecture(given: Fields): Architecture {
  const config = withDefaults(given);
  const { queryHeads, kvHeads, keyDim: headDim } = readAttention(config, FULL);
  const { theta, ropeFactors } = readFrequencies(config, headDim);
  const [width, inner] = [config.count('hidden_size'), config.count('intermediate_size')];
  const [layers, vocabSize] = [
    config.count('num_hidden_layers', 1, 512),
    config.count('vocab_size', 1, 2 ** 24),
  ];

  const weights: Weight[] = [];
  const add = (source: string, target: string, shape: Weight['shape'], biased = false, headDim?: number) => {
    weights.push({ source: `${source}.weight`, target: `${target}.weight`, shape, headDim });
    if (biased)
      weights.push({ source: `${source}.bias`, target: `${target}.bias`, shape: [shape[0]], headDim });
  };
  const [attentionBias, mlpBias] = [config.flag('attention_bias'), config.flag('mlp_bias')];
  add('model.embed_tokens', 'token_embd', [vocabSize, width]);
  for (let layer = 0; layer < layers; layer++) {
    const [from, to] = [`model.layers.${layer}`, `blk.${layer}`];
    add(`${from}.input_layernorm`, `${to}.attn_norm`, [width]);
    add(`${from}.self_attn.q_proj`, `${to}.attn_q`, [queryHeads * headDim, width], attentionBias, headDim);
    add(`${from}.self_attn.k_proj`, `${to}.attn_k`, [kvHeads * headDim, width], attentionBias, headDim);
    add(`${from}.self_attn.v_proj`, `${to}.attn_v`, [kvHeads * headDim, width], attentionBias);
    add(`${from}.self_attn.o_proj`, `${to}.attn_output`, [width, queryHeads * headDim], attentionBias);
    add(`${from}.post_attention_layernorm`, `${to}.ffn_norm`, [width]);
    add(`${from}.mlp.gate_proj`, `${to}.ffn_gate`, [inner, width], mlpBias);
    add(`${from}.mlp.up_proj`, `${to}.ffn_up`, [inner, width], mlpBias);
    add(`${from}.mlp.down_proj`, `${to}.ffn_down`, [width, inner], mlpBias);
  }
  add('model.norm', 'output_norm', [width]);
  if (!config.flag('tie_word_embeddings')) add('lm_head', 'output', [vocabSize, width]);

  const metadata = {
    'general.architecture': 'llama',
    'general.file_type': FILE_TYPE,
    'general.quantization_version': 2,
    'llama.vocab_size': vocabSize,
    'llama.block_count': layers,
    'llama.context_length': config.count('max_position_embeddings'),
    'llama.embedding_length': width,
    'llama.feed_forward_length': inner,
    'llama.attention.head_count': queryHeads,
    'llama.attention.head_count_kv': kvHeads,
    'llama.attention.key_length': headDim,
    'llama.attention.value_length': headDim,
    'llama.attention.layer_norm_rms_epsilon': { f32: config.positive('rms_norm_eps') },
    'llama.rope.dimension_count': headDim,
    'llama.rope.freq_base': { f32: theta },
  };
  return { vocabSize, metadata, weights, ropeFactors };
}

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

function convert({ source, target, shape, headDim }: Weight, input: SourceTensor): Tensor {
  const [rows, columns = 1] = shape;
  // Vectors stay in f32, as does a matrix whose rows are not whole blocks.
  const type = columns % Q8_0.blockValues === 0 ? Q8_0 : F32;
  const step = headDim ?? Math.ceil(PIECE_VALUES / columns);
  async function* data() {
    for (let row = 0; row < rows; row += step) {
      const read = await input.read(row * columns, Math.min(step, rows - row) * columns);
      const values = headDim ? interleave(read, headDim) : read;
      yield type === F32 ? bytesOf(values) : quantizeQ8(values, source);
    }
  }
  return { name: target, shape: shape.toReversed(), type, data };
}

/** The weights must be just those that the config calls for. */
export function convertWeights(
  { weights, ropeFactors }: Architecture,
  sources: Map<string, SourceTensor>,
): Tensor[] {
  const known = new Set(weights.map(({ source }) => source));
  // transformers ignores these too: a tied head's copy, and the frequencies that old versions saved.
  const isSpare = (name: string) => name === 'lm_head.weight' || name.endsWith('.rotary_emb.inv_freq');
  const unknown = [...sources.keys()].find((name) => !known.has(name) && !isSpare(name));
  if (unknown)
    throw new PagewiseError(
      'UNSUPPORTED',
      `the weight ${show(unknown)} is no part of the Llama in config.json`,
    );
  const tensors = weights.map((weight) => {
    const tensor = sources.get(weight.source);
    if (!tensor) throw new RangeError(`the weight ${weight.source} is missing`);
    if (tensor.shape.join() === weight.shape.join()) return convert(weight, tensor);
    throw new RangeError(`${weight.source} must have the shape [${weight.shape}], got [${tensor.shape}]`);
  });
  if (!ropeFactors) return tensors;
  return [
    ...tensors,
    { name: 'rope_freqs.weight', shape: [ropeFactors.length], type: F32, data: () => [bytesOf(ropeFactors)] },
  ];
}
