// The addon's functions for GGUF models, which native/binding/llama_calls.cpp defines.
import type { StepHandle } from '../../binding.js';
import { addon } from '../addon.js';
import type { Layer } from '../index.js';

declare const kind: unique symbol;

export type EngineHandle = { readonly [kind]: 'engine' };
type VocabularyHandle = { readonly [kind]: 'vocabulary' };

export interface EngineInfo {
  layers: Layer[];
  vocabSize: number;
  contextLength: number;
  stepTokens: number;
  maxSequences: number;
  maxDrafts: number;
  /** Whether a row that has a graph to itself skips some layers for the tokens that want no logits. */
  skipsLayersAlone: boolean;
  llamaVersion: string;
  unpackedBecause?: string;
  inexactBecause?: string;
}

/** A step and its rows, which llama.cpp computes together. */
interface Graph {
  step: StepHandle;
  /** A row's last `outputs` tokens want logits. */
  rows: { tokens: Int32Array; start: number; outputs: number }[];
}

interface NativeTokenizerInfo {
  chatTemplate?: string;
  bosToken?: number;
  eosToken?: number;
  addsBos: boolean;
  stopTokens: Int32Array;
  controlTokens: Int32Array;
  suppressedTokens: Int32Array;
}

interface LlamaBinding {
  /** Must be called before any of the others. */
  loadLlama(folder: string, files: string[]): void;
  /** `isa` is empty for the default. */
  openEngine(
    path: string,
    stepTokens: number,
    maxSequences: number,
    threads: number,
    isa: string,
    packableBytes: number,
  ): EngineHandle;
  closeEngine(engine: EngineHandle): void;
  describeEngine(engine: EngineHandle): EngineInfo;
  /** Writes the logits of the tokens that want them one after another, and commits nothing. */
  runPass(engine: EngineHandle, graphs: Graph[], logits: Float32Array): void;
  /** For the passes from now on, up to the number that it was opened with. */
  setThreads(engine: EngineHandle, threads: number): void;
  /** A number with which any thread can open the vocabulary, if the file has one. */
  shareVocabulary(engine: EngineHandle): number | undefined;
  /** The model's memory stays until the handle has been collected. */
  openVocabulary(shared: number): VocabularyHandle;
  readMetadata(vocabulary: VocabularyHandle, key: string): string | undefined;
  tokenizerInfo(vocabulary: VocabularyHandle): NativeTokenizerInfo;
  tokenize(
    vocabulary: VocabularyHandle,
    text: string,
    addSpecial: boolean,
    parseSpecial: boolean,
  ): Int32Array;
  tokenPiece(vocabulary: VocabularyHandle, token: number): Uint8Array;
}

export const native = addon as typeof addon & LlamaBinding;
