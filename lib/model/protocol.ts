// What passes between a Model and the worker that runs its engine.
import type { Grammar } from '../grammar/grammar.js';
import {
  type CacheOptions,
  type CacheStats,
  type LayerExplanation,
  type OpenOptions,
  PagewiseError,
  type Reuse,
} from '../index.js';
import type { Store } from '../store/store.js';
import type { EncodeOptions, TokenizerInfo } from './engine.js';
import type { Logprobs, Sampling } from './sampler.js';

/** The first thing sent to a worker. */
export interface Settings {
  path: string;
  cache: Omit<CacheOptions, 'layers' | 'store'>;
  /** The store itself stays with the caller. */
  store: Pick<Store, 'maxBytes'> | undefined;
  /** A folder with the tokenizer's files. */
  tokenizer: string | undefined;
  chunkTokens: number;
  maxSequences: number;
}

export interface ModelInfo {
  readonly vocabSize: number;
  /** The most positions that the model has. */
  readonly contextLength: number;
  /** The longest sequence that the cache can hold when it holds no other. */
  readonly cacheLength: number;
  /** What `KvCache.explain` says. */
  readonly layers: readonly LayerExplanation[];
  /** Why sequences run one after another instead of packed together, if they do. */
  readonly unpackedBecause: string | undefined;
}

export interface ModelStats extends CacheStats {
  /** Requests that have a sequence in the cache. */
  running: number;
  /** Requests that wait for room, preempted ones included. */
  waiting: number;
  preemptions: number;
  /** Forward passes. */
  steps: number;
  generatedTokens: number;
}

export interface Request {
  id: number;
  prompt: Int32Array;
  open: Omit<OpenOptions, 'media'>;
  /** Left out to get the prompt's logits. */
  generation?: {
    maxTokens: number;
    stopTokens: Int32Array;
    sampling: Sampling;
    grammar: Grammar | undefined;
    logprobs: number | undefined;
  };
}

export type FinishReason = 'stop' | 'length';

export type Event =
  | { kind: 'opened'; id: number; reuse: Reuse }
  | { kind: 'token'; id: number; token: number; logprobs?: Logprobs }
  | {
      kind: 'ended';
      id: number;
      reason?: FinishReason;
      logits?: Float32Array;
      encoded?: Int32Array;
      error?: SerializedError;
    };

export interface StoreCall {
  kind: 'call';
  id: number;
  method: Exclude<keyof Store, 'maxBytes'>;
  key: string;
  record?: Uint8Array;
}

export interface StoreAnswer {
  kind: 'answer';
  id: number;
  result?: unknown;
  error?: SerializedError;
}

export type Command =
  | { kind: 'submit'; request: Request }
  | { kind: 'cancel'; id: number }
  | { kind: 'flush'; id: number; strict: boolean }
  | { kind: 'encode'; id: number; text: string; options: Required<EncodeOptions> }
  | { kind: 'close' }
  | StoreAnswer;

export interface Report {
  kind: 'report';
  events: Event[];
  stats: ModelStats;
}

/** Token `i` is the bytes from `offsets[i]` to `offsets[i + 1]`. */
export interface Vocabulary {
  info: TokenizerInfo;
  bytes: Uint8Array;
  offsets: Uint32Array;
}

export interface Loaded {
  kind: 'loaded';
  info: ModelInfo;
  stats: ModelStats;
  vocabulary: Vocabulary | undefined;
}

export interface LoadFailed {
  kind: 'refused';
  error: SerializedError;
}

/** From the worker. The first is `loaded` or `refused`. */
export type Message = Loaded | LoadFailed | Report | StoreCall;

/** The caller's end of a worker, which runs in this process or in a child. */
export interface Host {
  /** Does nothing once the worker has gone. */
  send(message: Settings | Command): void;
  listen(listener: (message: Message) => void): void;
  /** Sets whether the worker keeps this process alive, as `ref` and `unref` do. */
  keepAlive(isKept: boolean): void;
  /**
   * Resolves once the worker has exited and its last message is in, with the error for requests still pending.
   */
  readonly exited: Promise<PagewiseError>;
}

/** An error as plain data, since structured cloning would lose its `code`. */
export interface SerializedError {
  name: string;
  message: string;
  code?: string;
}

export function serializeError(error: unknown): SerializedError {
  const { name = 'Error', message = String(error), code } = error as Partial<SerializedError>;
  return { name, message, code };
}

export function deserializeError({ name, message, code }: SerializedError): Error {
  if (name === 'PagewiseError' && code) return new PagewiseError(code, message);
  if (name === 'TypeError') return new TypeError(message);
  if (name === 'RangeError') return new RangeError(message);
  return Object.assign(new Error(message), code && { code });
}
