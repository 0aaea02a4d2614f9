// What a model's cache needs, and what the machine can give it.
import { freemem, totalmem } from 'node:os';
import * as check from '../checks.js';
import { type CacheOptions, estimateBytes } from '../index.js';

/** Enough for many conversations with a model whose context is short. */
const LEAST_WANTED_BYTES = 2 ** 30;

export type BytesFor = (tokens: number) => number;

/**
 * `estimateBytes` for one sequence, memoised: the scheduler asks on every pass, and each call checks all the
 * layers.
 */
export function estimator(options: CacheOptions): BytesFor {
  const known = new Map<number, number>();
  return (tokens) => {
    // The scheduler shrinks chunks as far as it must, so a step of one token sets the limit.
    const bytes = known.get(tokens) ?? estimateBytes(options, Math.min(tokens, check.MAX_TOKENS), 1);
    known.set(tokens, bytes);
    return bytes;
  };
}

/** The longest sequence that fits. */
export function lengthWithin(maxBytes: number, bytesFor: BytesFor): number {
  let length = 0;
  for (let step = check.MAX_TOKENS / 2; step >= 1; step /= 2)
    if (bytesFor(length + step) <= maxBytes) length += step;
  return length;
}

/** The machine's, or the container's limit if that is less. */
export function memoryBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Infinity);
}

/**
 * How much may hold weights that the system cannot page from their file. It leaves the cache its eighth, and as much
 * for everything else. macOS does not count cached files as free.
 */
export function packableBytes(): number {
  const available = process.platform === 'darwin' ? Infinity : freemem();
  return Math.floor(Math.min((3 / 4) * memoryBytes(), (7 / 8) * available));
}

interface Needs {
  contextLength: number;
  maxSequences: number;
  weightsBytes: number;
}

/**
 * For `maxBytes: 'auto'`: a whole context and the start of a sequence in every slot, within half of the memory
 * that the weights leave. Weights that nearly fill the memory are partly paged from their file, so the cache still gets
 * an eighth.
 */
export function automaticBytes(bytesFor: BytesFor, needs: Needs, memory = memoryBytes()): number {
  const wanted = bytesFor(needs.contextLength) + needs.maxSequences * bytesFor(1);
  const share = Math.max((memory - needs.weightsBytes) / 2, memory / 8);
  return Math.floor(Math.min(Math.max(wanted, LEAST_WANTED_BYTES), share));
}
