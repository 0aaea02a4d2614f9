// What passes between a Model and the worker that runs its engine.
import type { MessagePort } from 'node:worker_threads';
import type { Grammar } from '../grammar/grammar.js';
import type {
  CacheOptions,
  CacheStats,
  LayerExplanation,
  OpenOptions,
  PagewiseError,
  Reuse,
} from '../index.js';
import type { Store } from '../store/store.js';
import type { Binding } from './bound-store.js';
import type { EncodeOptions, TokenizerInfo } from './engine.js';
import type { RecommendedSampling } from './recommended.js';
import type { Channel, SerializedError } from './rpc.js';
import type { Logprobs, Sampling } from './sampler.js';

export interface Settings {
  path: string;
  cache: Omit<CacheOptions, 'layers' | 'store' | 'maxBytes'> & { maxBytes?: number | 'auto' };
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
  /** The most requests that run together: the option, or the engine's own limit. */
  readonly maxSequences: number;
  /** What `KvCache.explain` says. */
  readonly layers: readonly LayerExplanation[];
  /** Why sequences run one after another instead of packed together, if they do. */
  readonly unpackedBecause: string | undefined;
  /** Why reuse, batching or threads may change the logits. Undefined when their bits depend only on the tokens. */
  readonly inexactBecause: string | undefined;
  /** What the model's files recommend. `generate` does not apply it by itself. */
  readonly sampling: Readonly<RecommendedSampling>;
}

/** What speculation has gained: each accepted token saved a pass. */
export interface DraftCounts {
  /** Tokens that were guessed, and verified in a pass. */
  draftedTokens: number;
  /** Those of them that the model then chose. */
  acceptedTokens: number;
}

export interface ModelStats extends CacheStats, DraftCounts {
  /** Requests that have a sequence in the cache. */
  running: number;
  /** Requests that wait for room or for their reader, preempted ones included. */
  waiting: number;
  preemptions: number;
  /** Forward passes. */
  steps: number;
  generatedTokens: number;
}

export interface Request {
  id: number;
  /** Requests of one group share the slots as if they were one. */
  group: number;
  prompt: Int32Array;
  open: Omit<OpenOptions, 'media'>;
  /** Left out to get the prompt's logits. */
  generation?: {
    maxTokens: number;
    stopTokens: Int32Array;
    sampling: Sampling;
    grammar: Grammar | undefined;
    logprobs: number | undefined;
    speculate: boolean;
    prediction: Int32Array;
  };
}

/** The start of a prompt that will probably come. */
export interface Expected {
  tokens: Int32Array;
  open: Request['open'];
  /** Where it first differs from the tokens that were computed. */
  divergesAt: number;
}

export type FinishReason = 'stop' | 'length';

/** `drafts` are the request's counts up to that event, if it has changed them. */
export type Event =
  | { kind: 'opened'; id: number; reuse: Reuse }
  /** So many tokens of the prompt are in the cache, which is not yet all. */
  | { kind: 'progress'; id: number; length: number }
  | { kind: 'token'; id: number; token: number; logprobs?: Logprobs; drafts?: DraftCounts }
  | {
      kind: 'ended';
      id: number;
      reason?: FinishReason;
      logits?: Float32Array;
      drafts?: DraftCounts;
      error?: SerializedError;
    };

export interface Report {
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
  info: ModelInfo;
  stats: ModelStats;
  vocabulary: Vocabulary | undefined;
  /** Set if there is a store. */
  binding: Binding | undefined;
}

/** `load` comes first, and after a failure only `close`. */
export interface WorkerCalls {
  load(settings: Settings): Promise<Loaded>;
  submit(request: Request): void;
  expect(expected: Expected): void;
  cancel(id: number): void;
  pause(id: number, isPaused: boolean): void;
  flush(strict: boolean): Promise<void>;
  /** It is never answered: the worker exits. */
  close(): Promise<void>;
}

export interface CallerCalls extends Omit<Store, 'maxBytes'> {
  report(report: Report): void;
}

export interface TokenizerCalls {
  encode(texts: readonly string[], options: Required<EncodeOptions>): Int32Array[];
}

export interface WorkerData<Data = unknown> {
  /** The engine's own. */
  data: Data;
  /** For the tokenizer's thread. */
  tokenizerPort: MessagePort;
}

export const CHANNELS = ['engine', 'tokenizer'] as const;

/** A message on the pipe to a model's process, which carries both channels. */
export interface Piped {
  channel: (typeof CHANNELS)[number];
  message: unknown;
}

/** The caller's end of a worker, which runs in this process or in a child. */
export interface Host extends Record<Piped['channel'], Channel> {
  /** Sets whether the worker keeps this process alive, as `ref` and `unref` do. */
  keepAlive(isKept: boolean): void;
  /**
   * Resolves once the worker has exited and its last message is in, with the error for requests still pending.
   */
  readonly exited: Promise<PagewiseError>;
}
