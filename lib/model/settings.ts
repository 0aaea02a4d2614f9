// Checks the arguments of loadModel on the main thread.
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CACHE_FIELDS, type CacheOptions } from '../cache.js';
import * as check from '../checks.js';
import { type Store, toStore } from '../store/store.js';
import type { Settings } from './protocol.js';

export interface ModelOptions extends Omit<CacheOptions, 'layers' | 'maxBytes' | 'modelId'> {
  /**
   * The cache's size. Default 1 GiB. `'auto'` holds the model's context, within half of the memory that the weights
   * leave.
   */
  maxBytes?: number | 'auto';
  /** What a store knows the model by. Default: the hash of its files. Other weights never get its records. */
  modelId?: string;
  /** The most prompt tokens in one forward pass, which is how long others wait for a token. Default 256. */
  chunkTokens?: number;
  /** The most requests that run together. Default 16. */
  maxSequences?: number;
  /** How many more may be pending. One beyond that fails with `BUSY`. Default 256. */
  maxQueue?: number;
  /** A folder with a tokenizer.json and a chat template, for a model whose file has no tokenizer. */
  tokenizer?: string | URL;
}

const MODEL_FIELDS = [
  ...CACHE_FIELDS.filter((field) => field !== 'layers'),
  'chunkTokens',
  'maxSequences',
  'maxQueue',
  'tokenizer',
] as const;

/**
 * The worker's cache checks these options. Here they only have to be cloneable, so that they can be sent to it.
 */
function toSendable(options: object): Settings['cache'] {
  for (const [name, value] of Object.entries(options)) {
    try {
      structuredClone(value);
    } catch {
      throw check.wrongType(name, 'plain data', value);
    }
  }
  return options;
}

export interface CheckedOptions extends Omit<Settings, 'path' | 'store'> {
  store: Store | undefined;
  maxQueue: number;
}

export function toPath(path: unknown, name = 'path'): string {
  return path instanceof URL ? fileURLToPath(path) : resolve(check.string(name, path));
}

export function toOptions(options: unknown): CheckedOptions {
  const given = check.fields('options', options, MODEL_FIELDS);
  const { chunkTokens = 256, maxSequences = 16, maxQueue = 256, store, tokenizer, ...cache } = given;
  return {
    cache: toSendable(cache),
    chunkTokens: check.integer('chunkTokens', chunkTokens, 1, check.MAX_TOKENS),
    maxSequences: check.integer('maxSequences', maxSequences, 1),
    maxQueue: check.integer('maxQueue', maxQueue, 0),
    tokenizer: tokenizer === undefined ? undefined : toPath(tokenizer, 'tokenizer'),
    store: store === undefined ? undefined : toStore(store),
  };
}
