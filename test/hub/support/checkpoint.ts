// A tiny Llama with random weights, as the files of a transformers repository.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { planConversion } from '../../../lib/gguf/convert/index.js';
import { temporaryFolder } from '../../support/folders.js';

export const CHATML =
  "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}" +
  "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";

const special = (content: string, id: number) => ({ id, content, special: true });
const numbered = (texts: string[]) => Object.fromEntries(texts.map((text, id) => [text, id]));

/** GPT-2 spells each byte that does not print as the next character from 256. */
function byteSpellings(): string[] {
  let next = 256;
  const prints = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(prints(byte) ? byte : next++));
}

/** A byte is its own id. Then come ' t', 'he', ' the' and '12', and two control tokens. */
export const BYTE_LEVEL = {
  added_tokens: [{ id: 260, content: '<|im_start|>', special: false }, special('<|im_end|>', 261)],
  pre_tokenizer: {
    type: 'Sequence',
    pretokenizers: [
      { type: 'Digits', individual_digits: true },
      { type: 'ByteLevel', add_prefix_space: false, use_regex: true },
    ],
  },
  model: {
    type: 'BPE',
    vocab: numbered([...byteSpellings(), 'Ġt', 'he', 'Ġthe', '12']),
    merges: ['Ġ t', 'h e', 'Ġt he', '1 2'],
  },
};

const fallbacks = Array.from(
  { length: 256 },
  (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, '0')}>`,
);
/** 'bc' has the higher id but the earlier merge. */
export const SENTENCE_PIECE = {
  added_tokens: ['<unk>', '<s>', '</s>'].map(special),
  pre_tokenizer: { type: 'Metaspace', replacement: '▁', prepend_scheme: 'first', split: false },
  post_processor: {
    type: 'TemplateProcessing',
    single: [{ SpecialToken: { id: '<s>' } }, { Sequence: { id: 'A' } }],
  },
  model: {
    type: 'BPE',
    byte_fallback: true,
    unk_token: '<unk>',
    vocab: numbered(['<unk>', '<s>', '</s>', ...fallbacks, '▁', 'a', 'b', 'c', 'ab', 'bc']),
    merges: [
      ['b', 'c'],
      ['a', 'b'],
    ],
  },
};

const CONFIG = {
  model_type: 'llama',
  vocab_size: 272,
  hidden_size: 64,
  intermediate_size: 96,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  head_dim: 16,
  max_position_embeddings: 512,
  rms_norm_eps: 1e-5,
  rope_theta: 1000,
  tie_word_embeddings: false,
  attention_bias: false,
  mlp_bias: false,
};

/** The fields that Llama's relatives add. */
interface Variations {
  attention_multiplier?: number;
  embedding_multiplier?: number;
  residual_multiplier?: number;
  logits_scaling?: number;
  shared_intermediate_size?: number;
  no_rope_layers?: number[];
}

export type Weights = Map<string, { shape: number[]; values: Float32Array }>;

/** Multiples of 1/256 up to a half, which f32, f16 and bf16 all hold exactly. */
function randomWeights(config: typeof CONFIG & Variations): Weights {
  const weights: Weights = new Map();
  let state = 1;
  const next = () => {
    state = (state * 48271) % 2147483647;
    return ((state % 127) - 63) / 256;
  };
  const add = (name: string, ...shape: number[]) => {
    const length = shape.reduce((a, b) => a * b);
    weights.set(name, {
      shape,
      values: Float32Array.from({ length }, () => next() + (name.includes('norm') ? 0.75 : 0)),
    });
  };
  const linear = (name: string, rows: number, columns: number, biased: boolean) => {
    add(`${name}.weight`, rows, columns);
    if (biased) add(`${name}.bias`, rows);
  };
  const { hidden_size: width, intermediate_size: inner, head_dim: dim, attention_bias, mlp_bias } = config;
  add('model.embed_tokens.weight', config.vocab_size, width);
  for (let layer = 0; layer < config.num_hidden_layers; layer++) {
    const at = `model.layers.${layer}`;
    for (const norm of ['input', 'post_attention']) add(`${at}.${norm}_layernorm.weight`, width);
    linear(`${at}.self_attn.q_proj`, config.num_attention_heads * dim, width, attention_bias);
    for (const x of 'kv')
      linear(`${at}.self_attn.${x}_proj`, config.num_key_value_heads * dim, width, attention_bias);
    linear(`${at}.self_attn.o_proj`, width, config.num_attention_heads * dim, attention_bias);
    if (config.shared_intermediate_size) {
      linear(`${at}.shared_mlp.input_linear`, 2 * config.shared_intermediate_size, width, false);
      linear(`${at}.shared_mlp.output_linear`, width, config.shared_intermediate_size, false);
    } else {
      for (const x of ['gate', 'up']) linear(`${at}.mlp.${x}_proj`, inner, width, mlp_bias);
      linear(`${at}.mlp.down_proj`, width, inner, mlp_bias);
    }
  }
  add('model.norm.weight', width);
  if (!config.tie_word_embeddings) add('lm_head.weight', config.vocab_size, width);
  return weights;
}

const NARROW = {
  F32: (bits: Uint32Array) => bits,
  BF16: (bits: Uint32Array) => Uint16Array.from(bits, (x) => x >>> 16),
  // For zeros, and normal values that need no rounding.
  F16: (bits: Uint32Array) =>
    Uint16Array.from(bits, (x) => x && ((x >>> 16) & 0x8000) | (((x & 0x7fffffff) >>> 13) - (112 << 10))),
};

export function toSafetensors(weights: Weights, dtype: keyof typeof NARROW = 'BF16'): Buffer {
  const header: Record<string, unknown> = { __metadata__: { format: 'pt' } };
  let end = 0;
  const parts = Array.from(weights, ([name, { shape, values }]) => {
    const bytes = Buffer.from(NARROW[dtype](new Uint32Array(values.buffer)).buffer);
    end += bytes.length;
    header[name] = { dtype, shape, data_offsets: [end - bytes.length, end] };
    return bytes;
  });
  const json = Buffer.from(JSON.stringify(header));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json, ...parts]);
}

export const toJson = (value: unknown) => Buffer.from(JSON.stringify(value));

export function checkpoint({ config: changes = {}, tokenizer = BYTE_LEVEL as object, settings = {} } = {}) {
  const config: typeof CONFIG & Variations = { ...CONFIG, ...changes };
  const weights = randomWeights(config);
  const files = new Map<string, Buffer>([
    ['config.json', toJson(config)],
    ['tokenizer.json', toJson(tokenizer)],
    ['tokenizer_config.json', toJson({ chat_template: CHATML, eos_token: '<|im_end|>', ...settings })],
    ['model.safetensors', toSafetensors(weights)],
  ]);
  return { config, weights, files };
}

/** The path of the GGUF file, which lasts as long as the test. */
export async function converted(files: Map<string, Buffer>): Promise<string> {
  const folder = temporaryFolder();
  for (const [name, bytes] of files) writeFileSync(join(folder, name), bytes);
  const convert = await planConversion(folder);
  await convert(
    [...files.keys()].filter((name) => name.endsWith('.safetensors')),
    join(folder, 'model.gguf'),
  );
  return join(folder, 'model.gguf');
}
