export const KV_TYPES = ['f32', 'f16', 'bf16', 'q8_0', 'q5_1', 'q5_0', 'q4_1', 'q4_0', 'i16', 'i8'] as const;
export const DEVICES = ['cpu', 'cuda', 'auto'] as const;

/** How keys or values are stored. Those named q hold exactly ggml's values; `'i16'` and `'i8'` have one scale for a row. */
export type KvType = (typeof KV_TYPES)[number];
/** `'cuda'` is refused where it cannot run; `'auto'` falls back to the CPU. */
export type Device = (typeof DEVICES)[number];

/** The rotary embedding that keys already carry. Only shifting needs it. */
export interface Rope {
  /** Radians per position, one for each pair of columns. */
  invFreq: Float32Array | Float64Array | readonly number[];
  /** Pair i is columns (i, i + pairs) in `'half'`, and (2i, 2i + 1) in `'interleaved'`. */
  layout: 'half' | 'interleaved';
  /** The first rotary column. Default 0. */
  offset?: number;
}

/** DeepSeek V3.2: keeps the `topK` tokens with the highest Σ weight · max(0, q·k). */
export interface DsaIndexer {
  kind: 'dsa';
  /** At most 128. */
  heads: number;
  /** A multiple of 8 up to 1024. */
  dim: number;
  topK: number;
}

/**
 * Qwen4-exp: keeps the `topBlocks` whole blocks with the highest Σ max(0, q·k), and the tokens after the last
 * whole block. A block's key is the mean of its raw keys, normalised and rotated for its first position.
 */
export interface QsaIndexer extends Pick<DsaIndexer, 'heads' | 'dim'> {
  kind: 'qsa';
  blockSize: number;
  topBlocks: number;
  /** `[dim]`. For transformers' weights it is 1 + weight. */
  normGain: Float32Array;
  normEpsilon: number;
  /** For the leading columns, in the `'half'` layout. */
  invFreq: Rope['invFreq'];
}

export interface AttentionLayer {
  queryHeads: number;
  kvHeads: number;
  /** A multiple of 8 up to 1024, and of 32 for ggml's types. */
  keyDim: number;
  /** Default `keyDim`. */
  valueDim?: number;
  /** Default `1 / Math.sqrt(keyDim)`. */
  scale?: number;
  /** How many keys a token sees, itself included. */
  window?: number;
  /** Llama 4: positions are cut into chunks of this many, and a token sees only its own chunk. */
  attentionChunk?: number;
  /** Logits become `softcap * tanh(logit / softcap)`. */
  softcap?: number;
  /** One extra softmax logit per query head. */
  sinks?: Float32Array;
  /** MLA: V is the first `valueDim` columns of K, and no `v` is passed. */
  valueInKey?: boolean;
  /** The earlier layer whose K and V this one reads. It stores nothing, and only `q` is passed. */
  sharesKvWith?: number;
  /** Tokens of one `media` span also see ahead within it. */
  bidirectionalMedia?: boolean;
  keyType?: KvType;
  valueType?: KvType;
  /** Rotates quantised rows before they are stored, which spreads outlier channels. */
  hadamard?: boolean;
  device?: Device;
  rope?: Rope;
  /** Every call passes the keys to attend to, in `selected`. */
  sparse?: boolean;
  /** The layer selects keys itself, and every call passes `index`. Ties go to the lower position. */
  indexer?: DsaIndexer | QsaIndexer;
}

/** A layer that the caller computes. The cache keeps, snapshots and restores its state. */
export interface RecurrentLayer {
  stateBytes: number;
}

export type Layer = AttentionLayer | RecurrentLayer;
