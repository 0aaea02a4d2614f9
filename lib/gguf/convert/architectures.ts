// How each `model_type` that can be converted differs from Llama.
import type { Values } from '../../config/fields.js';

export interface ArchitectureRow {
  /** llama.cpp's name for it. */
  name: string;
  /** What transformers assumes for the fields that only the conversion reads. */
  defaults?: Values;
  /** Fields that llama.cpp's model can follow only with these values. */
  requires?: Values;
  /** Metadata keys, and the fields that hold their values. */
  scales?: Readonly<Record<string, string>>;
  /** llama.cpp leaves RoPE out of every so many layers, whatever the file says. */
  ropeGap?: number;
  /** llama.cpp's model reads no `rope_freqs` tensor. */
  plainRopeOnly?: boolean;
  /** The MLP is `shared_mlp`, whose first matrix has the gate's rows and then the up projection's. */
  sharedMlp?: boolean;
}

const granite = {
  name: 'granite',
  defaults: { embedding_multiplier: 1, residual_multiplier: 1, logits_scaling: 1 },
  scales: {
    'attention.scale': 'attention_multiplier',
    embedding_scale: 'embedding_multiplier',
    residual_scale: 'residual_multiplier',
    logit_scale: 'logits_scaling',
  },
} satisfies ArchitectureRow;

export const ARCHITECTURES: ReadonlyMap<string, ArchitectureRow> = new Map<string, ArchitectureRow>([
  ['llama', { name: 'llama' }],
  ['mistral', { name: 'llama' }],
  ['granite', granite],
  [
    'granitemoehybrid',
    {
      ...granite,
      defaults: { ...granite.defaults, num_local_experts: 8, shared_intermediate_size: 1024 },
      requires: { num_local_experts: 0, position_embedding_type: 'rope' },
      sharedMlp: true,
    },
  ],
  [
    'smollm3',
    {
      name: 'smollm3',
      defaults: { tie_word_embeddings: true, attention_bias: false, mlp_bias: false },
      requires: { attention_bias: false, mlp_bias: false },
      ropeGap: 4,
      plainRopeOnly: true,
    },
  ],
]);
