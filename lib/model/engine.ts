// What an engine gives the scheduler. All of it but the tokenizer lives on the thread that owns the cache.
import type { CacheOptions, KvCache, Layer, Sequence } from '../index.js';
import type { RecommendedSampling } from './recommended.js';

export interface ForwardRow {
  sequence: Sequence;
  tokens: Int32Array;
  wantsLogits: boolean;
  /** Only for an engine with `maxDrafts`. */
  draft?: Draft;
}

/** Guessed tokens at the end of a row, which are committed only if `verify` accepts them. */
export interface Draft {
  length: number;
  /**
   * Called before the commit, with the logits of the token before the draft and of each in it. It returns how many
   * of the row's tokens to keep, which with a recurrent state is all or none.
   */
  verify(logits: Float32Array[]): number;
}

export interface EncodeOptions {
  /** Whether the text of a control token, such as `<|im_end|>`, becomes that token. Default true. */
  parseSpecial?: boolean;
  /** Whether to add what the model expects around a whole text, such as its BOS token. Default false. */
  addSpecial?: boolean;
}

/** The markers of a prompt that asks for the middle of a file. */
export interface InfillTokens {
  prefix?: number;
  suffix?: number;
  middle?: number;
  padding?: number;
  /** Comes before a repository's name. */
  repository?: number;
  /** Comes before a file's name. */
  file?: number;
}

export interface TokenizerInfo {
  /** The model's Jinja template. */
  readonly chatTemplate: string | undefined;
  readonly bosToken: number | undefined;
  readonly eosToken: number | undefined;
  /** Whether `addSpecial` puts the BOS token first. */
  readonly addsBos: boolean;
  /** Every token that ends a reply. */
  readonly stopTokens: readonly number[];
  /** The tokens that only `parseSpecial` makes from text. */
  readonly controlTokens: readonly number[];
  /** @internal Those that the file's metadata names, if any. */
  readonly infillTokens?: InfillTokens;
}

export interface EngineTokenizer {
  readonly info: TokenizerInfo;
  readonly sampling?: RecommendedSampling;
  encode(text: string, options: Required<EncodeOptions>): Int32Array;
  /** A token's bytes, which may be part of a character. A control token gives its text. */
  piece(token: number): Uint8Array;
}

/** A worker file that calls `runTokenizer`, and the plain data that it needs. */
export interface TokenizerSource {
  entry: URL;
  data: unknown;
}

export interface Engine {
  /** The cache that `makeCache` returned. */
  readonly cache: KvCache;
  readonly vocabSize: number;
  readonly contextLength: number;
  /** The most tokens in one pass, of prompts and outputs together. */
  readonly stepTokens: number;
  /** The most rows in one pass. */
  readonly maxSequences: number;
  /** The most drafted tokens in one pass. Default 0. */
  readonly maxDrafts?: number;
  /** Why each pass must have a single row, if it must. */
  readonly unpackedBecause: string | undefined;
  /** Why the logits' bits may depend on more than the tokens, if they may. */
  readonly inexactBecause: string | undefined;
  /** Whether `run` yields to the event loop while it works. If not, the scheduler yields between passes. */
  readonly yields?: boolean;
  /** The tokenizer in the model's file. The option `tokenizer` replaces it. */
  readonly tokenizer?: TokenizerSource;
  /**
   * Commits the rows' tokens, and returns the last token's logits for each row that wants them and has no
   * draft. They need last only until the next pass. If it throws, or `abandoned` turns true and it returns nothing, every
   * sequence is as it was.
   */
  run(rows: readonly ForwardRow[], abandoned: () => boolean): Promise<Map<ForwardRow, Float32Array>>;
  /** Called after the cache has closed. */
  close(): void | Promise<void>;
}

export interface EngineSettings {
  /** Absolute. */
  path: string;
  /** The caller's cache options, which are not checked until `makeCache`. */
  cache: Omit<CacheOptions, 'layers' | 'store' | 'maxBytes'>;
  /** How many threads the dense layers may use. */
  threads: number;
  chunkTokens: number;
  maxSequences: number;
}

export interface CacheNeeds {
  layers: readonly Layer[];
  contextLength: number;
  /** Whatever else the stored bytes depend on, such as the version of the library that wrote a recurrent state. */
  stateFormat?: string;
}

/** Makes the model's cache, with the caller's options and store. */
export type MakeCache = (needs: CacheNeeds) => KvCache;

/**
 * An engine calls this before it reads its weights or makes its cache. The model fails if one of `files` is
 * overwritten later. A store knows the model by the bytes of `identity`, which by default are the same files.
 */
export type WatchFiles = (files: readonly string[], identity?: readonly string[]) => Promise<void>;

export type LoadEngine = (
  settings: EngineSettings,
  makeCache: MakeCache,
  watch: WatchFiles,
) => Promise<Engine>;
