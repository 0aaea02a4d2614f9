// The type of each matrix in a file.
import type { TypeName } from './weights.js';

/** Takes a matrix's name, and those of all the file's tensors in order of their blocks. */
type Mix = (name: string, names: string[]) => TypeName;

/** The kinds of matrix of which Q4_K_M keeps about half in Q6_K. */
const SENSITIVE = [/attn_(v|qkv)\./, /ffn_down/];

/** What llama-quantize chooses for these models, whose embeddings are also their output layer. */
const q4_k_m: Mix = (name, names) => {
  if (name.includes('token_embd')) return 'q6_k';
  // llama-quantize leaves it as published.
  if (name.includes('per_layer_model_proj')) return 'bf16';
  // Its rows are shorter than a K-quant's block.
  if (name.includes('attn_k_b')) return 'q8_0';
  const kind = SENSITIVE.find((pattern) => pattern.test(name));
  if (!kind) return 'q4_k';
  const alike = names.filter((other) => kind.test(other));
  const pastFirstEighth = alike.indexOf(name) - Math.floor(alike.length / 8);
  const isInLastEighth = alike.length - alike.indexOf(name) <= Math.ceil(alike.length / 8);
  return pastFirstEighth < 0 || isInLastEighth || pastFirstEighth % 3 === 2 ? 'q6_k' : 'q4_k';
};

const MIXES = {
  q4_k_m,
  mxfp4: (name) => (name.includes('_exps') ? 'mxfp4' : 'q8_0'),
  q4_0: () => 'q4_0',
  q8_0: () => 'q8_0',
  q6_k: () => 'q6_k',
  q5_k: () => 'q5_k',
  iq4_xs: () => 'iq4_xs',
} satisfies Record<string, Mix>;

export type MixName = keyof typeof MIXES;
export const MIX_NAMES = Object.keys(MIXES) as MixName[];

/** The router of a mixture of experts is never quantised. */
export function typeIn(mix: MixName, name: string, names: string[]): TypeName {
  return name.includes('ffn_gate_inp') ? 'f32' : MIXES[mix](name, names);
}
