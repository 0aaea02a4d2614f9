import type { AttentionLayer, KvType } from '../layer-types.js';

export interface Workload {
  name: string;
  layer: AttentionLayer & { valueDim: number };
  /** New tokens of each sequence. */
  tokens: number;
  /** Tokens that each sequence has already. */
  past: number;
  /** Several sequences, whose first `prefix` tokens are the same. */
  shared?: { sequences: number; prefix: number };
  /** For a sparse layer: the keys that a token selects, in runs of this length. */
  selected?: { keys: number; run: number };
  /** Whether calls may find their keys in the CPU's caches. Otherwise a decode rotates over many layers. */
  hot?: boolean;
}

export interface Types {
  keyType: KvType;
  valueType: KvType;
}

export function shape(
  queryHeads: number,
  kvHeads: number,
  keyDim: number,
  valueDim = keyDim,
): Workload['layer'] {
  return { queryHeads, kvHeads, keyDim, valueDim };
}

export function typesOf(keyType: KvType, valueType = keyType): Types {
  return { keyType, valueType };
}

export function nameOf({ keyType, valueType }: Types): string {
  return keyType === valueType ? keyType : `${keyType}+${valueType}`;
}

const llama = shape(32, 8, 128);
const [f16, bf16, q8] = [typesOf('f16'), typesOf('bf16'), typesOf('q8_0')];
const [i16, i8] = [typesOf('i16'), typesOf('i8')];

export const PREFILL_2K: Workload = { name: 'prefill-2k', layer: llama, tokens: 2048, past: 0 };
export const DECODE_8K: Workload = { name: 'decode-8k', layer: llama, tokens: 1, past: 8191 };

export const SPARSE_DECODE: Workload = {
  name: 'sparse-decode',
  layer: { ...shape(16, 2, 256), sparse: true },
  tokens: 1,
  past: 32767,
  selected: { keys: 2048, run: 4 },
};

export const STANDARD: [Workload, Types[]][] = [
  [PREFILL_2K, [f16, bf16, i16, q8, i8]],
  [{ name: 'chunk-8k', layer: llama, tokens: 512, past: 7680 }, [f16, i16, q8, i8]],
  [DECODE_8K, [f16, bf16, i16, q8, i8, typesOf('q4_0'), typesOf('q8_0', 'q5_1')]],
  [{ name: 'decode-512', layer: shape(9, 3, 64), tokens: 1, past: 511, hot: true }, [f16, i16]],
  [{ name: 'window-decode', layer: { ...shape(8, 1, 256), window: 512 }, tokens: 1, past: 8191 }, [f16, i16]],
  [
    { name: 'mla-decode', layer: { ...shape(16, 1, 576, 512), valueInKey: true }, tokens: 1, past: 8191 },
    [f16, i16, q8, i8],
  ],
  [{ name: 'mla-prefill', layer: shape(16, 16, 192, 128), tokens: 1024, past: 0 }, [f16, i16]],
  [
    {
      name: 'shared-prefix',
      layer: llama,
      tokens: 1,
      past: 4096 + 127,
      shared: { sequences: 16, prefix: 4096 },
    },
    [f16, i16],
  ],
  [SPARSE_DECODE, [q8, i8]],
];

/** Counts visible keys only. */
export function flopsOf({ layer, tokens, past, shared, selected }: Workload): number {
  let keys = 0;
  for (let seen = past + 1; seen <= past + tokens; seen++)
    keys += Math.min(seen, layer.window ?? selected?.keys ?? seen);
  return 2 * (layer.keyDim + layer.valueDim) * layer.queryHeads * keys * (shared?.sequences ?? 1);
}

/** The tokens of one layer's whole context. Those that sequences share count once. */
export function contextTokens({ tokens, past, shared = { sequences: 1, prefix: 0 } }: Workload): number {
  return shared.prefix + (past + tokens - shared.prefix) * shared.sequences;
}

/** The tokens that one call has to read. */
export function tokensRead(workload: Workload): number {
  const { layer, tokens, selected } = workload;
  return Math.min(
    contextTokens(workload),
    (layer.window ?? Infinity) + tokens - 1,
    (selected?.keys ?? Infinity) * tokens,
  );
}

/**
 * In a real model the layers push each other's KV out of the CPU's caches. To match that, a decode cycles
 * through enough layers to hold this many bytes.
 */
export function rotatedBytes({ hot, tokens }: Workload): number {
  return hot || tokens > 1 ? 0 : 256e6;
}
