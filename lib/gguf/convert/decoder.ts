// Reads the config of a Llama or one of its relatives, as llama.cpp's metadata and a list of weights.
import { show } from '../../checks.js';
import { type Fields, unsupported } from '../../config/fields.js';
import { readLayerTypes } from '../../config/layer-pattern.js';
import { type Family, FULL, readAttention, SLIDING } from '../../config/model.js';
import { FAMILIES } from '../../config/model-types.js';
import { commonRopeSource, readRope } from '../../config/rope.js';
import { ARCHITECTURES, type ArchitectureRow } from './architectures.js';
import type { Metadata } from './writer.js';

/** These only rescale frequencies, which the `rope_freqs` tensor can express. YaRN also scales the scores. */
const ROPE_TYPES = ['default', 'linear', 'llama3'];
/** llama.cpp's number for a file that is mostly Q8_0. */
const FILE_TYPE = 7;
const ADVICE = 'name a GGUF repository';

export interface Weight {
  source: string;
  /** The source's rows are shared out equally among these, in order. */
  targets: string[];
  /** Each target's rows, and then columns for a matrix. */
  shape: [number] | [number, number];
  /** Set for the q and k projections, whose rows must be reordered within each head for llama.cpp's RoPE. */
  headDim?: number;
}

export interface Decoder {
  vocabSize: number;
  metadata: Metadata;
  weights: Weight[];
  /** What each rotary frequency is divided by, unless it is 1 for all. */
  ropeFactors: Float32Array | undefined;
}

function checkFields(config: Fields, row: ArchitectureRow): void {
  for (const [name, value] of Object.entries({ hidden_act: 'silu', ...row.requires })) {
    if (config.value(name) !== value)
      throw config.unsupported(name, `but only ${show(value)} is converted; ${ADVICE}`);
  }
  if (config.has('quantization_config'))
    throw config.unsupported('quantization_config', 'but only plain weights are converted');
}

/** Every layer must attend in full, and have RoPE just where llama.cpp applies it. */
function checkLayers(config: Fields, family: Family, { name, ropeGap }: ArchitectureRow): void {
  const layerTypes = readLayerTypes(config, family);
  const model = { config, wrapper: undefined, layerTypes, weight: () => new Float32Array() };
  for (const [index, type] of layerTypes.entries()) {
    if (type === SLIDING) throw config.unsupported('sliding_window', `but llama.cpp's ${name} has no window`);
    if (type !== FULL) {
      const path = `${config.pathOf('layer_types')}[${index}]`;
      throw unsupported(path, type, `but only full attention is converted; ${ADVICE}`);
    }
    if (ropeGap && 'rope' in family.layer(model, index, type) === ((index + 1) % ropeGap === 0)) {
      const field = config.has('no_rope_layers') ? 'no_rope_layers' : 'no_rope_layer_interval';
      throw config.unsupported(field, `but llama.cpp's ${name} leaves RoPE out of every ${ropeGap}th layer`);
    }
  }
}

function readFrequencies(config: Fields, row: ArchitectureRow, headDim: number) {
  const source = commonRopeSource(config);
  const typeField = ['rope_type', 'type'].find((name) => source.parameters.has(name));
  const type = typeField ? source.parameters.string(typeField) : 'default';
  const known = row.plainRopeOnly ? ['default'] : ROPE_TYPES;
  if (typeField && !known.includes(type))
    throw source.parameters.unsupported(typeField, `but only these are converted: ${known.join(', ')}`);
  const { invFreq } = readRope(source, headDim);
  const theta = source.parameters.positive('rope_theta');
  const factors = Float32Array.from(
    invFreq,
    (frequency, pair) => theta ** ((-2 * pair) / headDim) / frequency,
  );
  return { theta, ropeFactors: type === 'default' ? undefined : factors };
}

function readSizes(config: Fields, row: ArchitectureRow) {
  const { queryHeads, kvHeads, keyDim: headDim } = readAttention(config, FULL);
  return {
    queryHeads,
    kvHeads,
    headDim,
    width: config.count('hidden_size'),
    inner: config.count(row.sharedMlp ? 'shared_intermediate_size' : 'intermediate_size'),
    layers: config.count('num_hidden_layers', 1, 512),
    vocabSize: config.count('vocab_size', 1, 2 ** 24),
  };
}

function listWeights(config: Fields, row: ArchitectureRow, sizes: ReturnType<typeof readSizes>): Weight[] {
  const { queryHeads, kvHeads, headDim, width, inner, layers, vocabSize } = sizes;
  const weights: Weight[] = [];
  const add = (source: string, target: string, shape: Weight['shape'], biased = false, headDim?: number) => {
    weights.push({ source: `${source}.weight`, targets: [`${target}.weight`], shape, headDim });
    if (biased)
      weights.push({ source: `${source}.bias`, targets: [`${target}.bias`], shape: [shape[0]], headDim });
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
    if (row.sharedMlp) {
      const targets = [`${to}.ffn_gate.weight`, `${to}.ffn_up.weight`];
      weights.push({ source: `${from}.shared_mlp.input_linear.weight`, targets, shape: [inner, width] });
      add(`${from}.shared_mlp.output_linear`, `${to}.ffn_down`, [width, inner]);
    } else {
      add(`${from}.mlp.gate_proj`, `${to}.ffn_gate`, [inner, width], mlpBias);
      add(`${from}.mlp.up_proj`, `${to}.ffn_up`, [inner, width], mlpBias);
      add(`${from}.mlp.down_proj`, `${to}.ffn_down`, [width, inner], mlpBias);
    }
  }
  add('model.norm', 'output_norm', [width]);
  if (!config.flag('tie_word_embeddings')) add('lm_head', 'output', [vocabSize, width]);
  return weights;
}

/** Refuses a config that llama.cpp would not compute as transformers does. */
export function readDecoder(given: Fields): Decoder {
  const type = given.string('model_type');
  const [row, family] = [ARCHITECTURES.get(type), FAMILIES.get(type)];
  if (!row || !family) {
    const known = [...ARCHITECTURES.keys()].join(', ');
    throw given.unsupported('model_type', `but only ${known} are converted; ${ADVICE}`);
  }
  const config = given
    .withDefaults({ ...family.defaults, hidden_act: 'silu', rms_norm_eps: 1e-6, ...row.defaults })
    .withFieldAliases(family.fieldAliases ?? {});
  checkLayers(config, family, row);
  checkFields(config, row);
  const sizes = readSizes(config, row);
  const { theta, ropeFactors } = readFrequencies(config, row, sizes.headDim);
  const scales = Object.entries(row.scales ?? {}).map(([key, field]) => [
    key,
    { f32: config.positive(field) },
  ]);
  const own: Metadata = {
    vocab_size: sizes.vocabSize,
    block_count: sizes.layers,
    context_length: config.count('max_position_embeddings'),
    embedding_length: sizes.width,
    feed_forward_length: sizes.inner,
    'attention.head_count': sizes.queryHeads,
    'attention.head_count_kv': sizes.kvHeads,
    'attention.key_length': sizes.headDim,
    'attention.value_length': sizes.headDim,
    'attention.layer_norm_rms_epsilon': { f32: config.positive('rms_norm_eps') },
    'rope.dimension_count': sizes.headDim,
    'rope.freq_base': { f32: theta },
    ...Object.fromEntries(scales),
  };
  const metadata = {
    'general.architecture': row.name,
    'general.file_type': FILE_TYPE,
    'general.quantization_version': 2,
    ...Object.fromEntries(Object.entries(own).map(([key, value]) => [`${row.name}.${key}`, value])),
  };
  return { vocabSize: sizes.vocabSize, metadata, weights: listWeights(config, row, sizes), ropeFactors };
}
