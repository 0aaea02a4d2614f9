// What passes between the main thread and the worker.
import {
  type CacheOptions,
  type CacheStats,
  type LayerExplanation,
  type OpenOptions,
  PagewiseError,
  type Reuse,
} from '../index.js';
import type { Sampling } from './sampler.js';
import type { StoreLink } from './store-bridge.js';

export interface Settings {
  path: string;
  cache: Omit<CacheOptions, 'layers' | 'store'>;
  store: StoreLink | undefined;
  chunkTokens: number;
  maxSequences: number;
}

export interface WorkerData extends Settings {
  gate: Int32Array;
}

export interface ModelInfo {
  readonly vocabSize: number;
  /** The positions that the graph's tables cover. */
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
  generation?: { maxTokens: number; stopTokens: Int32Array; sampling: Sampling };
}

export type FinishReason = 'stop' | 'length';

export type Event =
  | { kind: 'opened'; id: number; reuse: Reuse }
  | { kind: 'token'; id: number; token: number }
  | { kind: 'ended'; id: number; reason?: FinishReason; logits?: Float32Array; error?: SentError };

export type Command =
  { kind: 'submit'; request: Request } | { kind: 'cancel' | 'flush'; id: number } | { kind: 'close' };

export interface Report {
  events: Event[];
  stats: ModelStats;
}

/** The worker's first message. */
export type Loaded = { info: ModelInfo; stats: ModelStats } | { error: SentError };

/** Cloning an error would lose its code. */
export interface SentError {
  name: string;
  message: string;
  code?: string;
}

export function sendError(error: unknown): SentError {
  const { name = 'Error', message = String(error), code } = error as Partial<SentError>;
  return { name, message, code };
}

export function receiveError({ name, message, code }: SentError): Error {
  if (name === 'PagewiseError' && code) return new PagewiseError(code, message);
  if (name === 'TypeError') return new TypeError(message);
  if (name === 'RangeError') return new RangeError(message);
  return Object.assign(new Error(message), code && { code });
}
