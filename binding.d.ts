// The addon's surface. It is private: lib/ checks arguments and fills in every default before it calls.

declare const kind: unique symbol;

export type CacheHandle = { readonly [kind]: 'cache' };
export type SequenceHandle = { readonly [kind]: 'sequence' };
export type StepHandle = { readonly [kind]: 'step' };
export type TransferHandle = { readonly [kind]: 'transfer' };
export type ScoresHandle = { readonly [kind]: 'scores' };

export interface NativeIndexer {
  kind: 'dsa' | 'qsa';
  heads: number;
  dim: number;
  /** `topK` or `topBlocks`. */
  kept: number;
  blockSize: number;
  normGain: Float32Array;
  normEpsilon: number;
  invFreq: Float64Array;
}

export interface NativeAttentionLayer {
  queryHeads: number;
  kvHeads: number;
  keyDim: number;
  valueDim: number;
  scale: number;
  /** 0 for none. */
  window: number;
  /** 0 for none. */
  attentionChunk: number;
  /** 0 for none. */
  softcap: number;
  /** Empty for none. */
  sinks: Float32Array;
  valueInKey: boolean;
  /** -1 for none. */
  sharesKvWith: number;
  bidirectionalMedia: boolean;
  keyType: string;
  valueType: string;
  hadamard: boolean;
  device: string;
  rope: { invFreq: Float64Array; interleaved: boolean; offset: number } | undefined;
  sparse: boolean;
  indexer: NativeIndexer | undefined;
}

export type NativeLayer = NativeAttentionLayer | { stateBytes: number };

/** 0 threads and an empty isa mean the defaults. */
export interface NativeMachine {
  threads: number;
  isa: string;
}

export interface NativeCacheOptions extends NativeMachine {
  layers: NativeLayer[];
  maxBytes: number;
  checkpointInterval: number;
}

export interface NativeOneShot extends NativeMachine {
  layer: NativeAttentionLayer;
  causal: boolean;
}

export interface NativePrompt {
  tokens: Int32Array;
  scope: string;
  checkpoints: Int32Array;
  media: { start: number; end: number; digest: Uint8Array }[];
  /** 0 for no shifting. */
  minRun: number;
}

export interface NativeRow {
  sequence: SequenceHandle;
  tokens: Int32Array;
}

export interface NativeStats {
  maxBytes: number;
  /** Held by open sequences, steps and pins. */
  liveBytes: number;
  /** Can be evicted. */
  cachedBytes: number;
  /** The most that live and cached bytes have been together. */
  peakBytes: number;
  evictedBytes: number;
  /** Restored exactly by `open`. */
  reusedTokens: number;
  /** Restored by shifting. */
  shiftedTokens: number;
  /** Committed by steps. */
  computedTokens: number;
  /** Open ones, pins included. */
  sequences: number;
  checkpoints: number;
}

export interface NativeExplanation {
  device: 'cpu' | 'cuda';
  kernel: string;
  /** 0 for a layer that shares KV, and for a recurrent one. */
  bytesPerToken: number;
  stateBytes?: number;
  /** Why `'auto'` chose the CPU. */
  fallback?: string;
}

export interface NativeReuse {
  matched: number;
  reused: number;
  shifted: number;
  reason: string;
  layer?: number;
  shiftRefused?: string;
}

/** Layers that keep the same tokens, or all the recurrent ones. Full layers come first, and states last. */
export interface NativeGroup {
  index: number;
  storage: 'full' | 'window' | 'state';
  /** The bytes of one packed token. It is 1 for states, whose unit is a byte. */
  unitBytes: number;
  stateBytes: number;
}

/** A `tokenStride` of 0 leaves no gaps. */
export type NativeTensor =
  Float32Array | { data: Float32Array | Uint16Array; type: 'f32' | 'f16' | 'bf16'; tokenStride: number };

type Optional = Float32Array | undefined;
/** What a call writes to the cache. */
export type Written = [k: NativeTensor | undefined, v: NativeTensor | undefined, indexK: Optional];
/** What a call attends with. */
type Queried = [
  q: NativeTensor,
  selected: Int32Array | undefined,
  indexQ: Optional,
  indexWeights: Optional,
  lastTokens: Int32Array | undefined,
];
/** An asynchronous call writes these from other threads, so nothing else may reach their buffers meanwhile. */
type Outputs = [out: NativeTensor, selectedOut: Int32Array | undefined];
export type Tensors = [...Written, ...Queried, ...Outputs];

/** The tasks of one parallel region, in the order in which threads claim them. */
export interface NativeRegion {
  threads: number;
  /** A stage's tasks start once the first `waitsFor` stages have finished. */
  stages: { waitsFor: number; seconds: Float64Array }[];
  /** The region's whole time: its tasks, and the cost of recording them. */
  seconds: number;
}

/** In seconds. */
export interface NativeJoinCosts {
  /** For a write on one core to be seen on another. */
  handOver: number;
  /** To open a region, run a task on each of two threads, and join. */
  region: number;
}

export interface NativePenalties {
  /** A set of tokens, whose logits `repetition` scales: token `t` is bit `t % 32` of word `t >> 5`. */
  repeated: Int32Array;
  repetition: number;
  /** Added after that. Empty, or one for each token. */
  offsets: Float32Array;
}

export interface NativeFilters {
  temperature: number;
  topK: number;
  topP: number;
  logMinP: number;
}

export interface NativeScored {
  token: number;
  logit: number;
}

export interface Binding {
  setErrorClass(errorClass: new (code: string, message: string) => Error): void;
  capabilities(): { isa: string; isas: string[]; cuda: boolean; threads: number; cores: number };
  /** Operations a second, of the instruction that multiplies keys or values of this type. */
  measurePeak(isa: string, threads: number, product: 'keys' | 'values', type: string): number;
  /** Bytes/s. */
  measureBandwidth(isa: string, threads: number): number;
  estimateBytes(layers: NativeLayer[], tokens: number, chunkTokens: number): number;
  attentionSync(options: NativeOneShot, ...tensors: Tensors): void;
  attention(options: NativeOneShot, ...tensors: Tensors): Promise<void>;

  createCache(options: NativeCacheOptions): CacheHandle;
  open(cache: CacheHandle, prompt: NativePrompt): SequenceHandle;
  openGuess(cache: CacheHandle, prompt: NativePrompt): SequenceHandle;
  pin(cache: CacheHandle, prompt: NativePrompt): SequenceHandle;
  fits(cache: CacheHandle, rows: NativeRow[]): boolean;
  makeSpareRoom(cache: CacheHandle, rows: [NativeRow]): boolean;
  whichFit(cache: CacheHandle, rows: NativeRow[]): boolean[];
  begin(cache: CacheHandle, rows: NativeRow[]): StepHandle;
  stats(cache: CacheHandle): NativeStats;
  explain(cache: CacheHandle): NativeExplanation[];
  audit(cache: CacheHandle): void;
  clear(cache: CacheHandle): void;
  closeCache(cache: CacheHandle): void;

  reuse(sequence: SequenceHandle): NativeReuse;
  length(sequence: SequenceHandle): number;
  nextChunk(sequence: SequenceHandle, max: number): Int32Array;
  fork(sequence: SequenceHandle): SequenceHandle;
  truncate(sequence: SequenceHandle, length: number): number;
  shift(sequence: SequenceHandle, start: number, count: number): void;
  checkRead(sequence: SequenceHandle, layer: number, start: number, end: number): void;
  read(
    sequence: SequenceHandle,
    layer: number,
    start: number,
    end: number,
    k: Float32Array,
    v: Float32Array,
  ): void;
  closeSequence(sequence: SequenceHandle): void;

  writeLayer(step: StepHandle, layer: number, ...written: Written): void;
  attendSync(step: StepHandle, layer: number, ...tensors: Tensors): void;
  attend(step: StepHandle, layer: number, ...tensors: Tensors): Promise<void>;
  state(step: StepHandle, layer: number, row: number): { previous: ArrayBuffer; next: ArrayBuffer };
  commit(step: StepHandle, keep: Int32Array | undefined): void;
  abort(step: StepHandle): void;

  measureJoinCosts(): NativeJoinCosts;
  /** From now on `attendSync` plans for this many threads, but runs and times every task on the caller. */
  recordTasks(step: StepHandle, threads: number): void;
  /** Ends the recording. */
  recordedTasks(step: StepHandle): NativeRegion[];

  groups(cache: CacheHandle): NativeGroup[];
  /** The identity of each token: its id, mixed with the media's hash for a placeholder token. */
  promptKeys(cache: CacheHandle, prompt: NativePrompt): BigUint64Array;
  /** The same, up to the first shifted token. Empty once the sequence is closed. */
  exactKeys(sequence: SequenceHandle): BigUint64Array;
  /**
   * Tells the cache that a save is queued, so that it evicts the checkpoint at `position` last until the
   * transfer is closed. `isHeld` if a sequence still holds its pages.
   */
  awaitSave(transfer: TransferHandle, position: number, isHeld: boolean): void;
  /** How many tokens `open` would reuse, without shifting. */
  resumable(cache: CacheHandle, prompt: NativePrompt): number;
  /** native/cache/transfer.h describes the calls that follow. */
  resumeLimit(prompt: NativePrompt, available: number): number;
  firstNeeded(cache: CacheHandle, group: number, length: number): number;
  startTransfer(cache: CacheHandle, scope: string, keys: BigUint64Array): TransferHandle;
  holds(transfer: TransferHandle, group: number, begin: number, end: number): boolean;
  checkpoints(transfer: TransferHandle): number[];
  exportTokens(transfer: TransferHandle, group: number, begin: number, out: Uint8Array): boolean;
  exportCheckpoint(
    transfer: TransferHandle,
    position: number,
    group: number,
    firstUnit: number,
    out: Uint8Array,
  ): boolean;
  importTokens(transfer: TransferHandle, begin: number, end: number, parts: Uint8Array[][]): boolean;
  /**
   * `isLast` marks the checkpoint that the prompt will resume from. Only that one may evict pages to make room.
   */
  importCheckpoint(
    transfer: TransferHandle,
    position: number,
    parts: Uint8Array[][],
    isLast: boolean,
  ): boolean;
  closeTransfer(transfer: TransferHandle): void;

  /** native/sampling/scores.h describes the calls that follow. */
  createScores(): ScoresHandle;
  assignScores(scores: ScoresHandle, logits: Float32Array, penalties?: NativePenalties): NativeScored;
  maskScores(scores: ScoresHandle, allowed: Int32Array): NativeScored;
  likeliestTokens(scores: ScoresHandle, count: number): Int32Array;
  totalWeight(scores: ScoresHandle): number;
  drawToken(scores: ScoresHandle, filters: NativeFilters, point: number): number;
}
