import { createHash } from 'node:crypto';
import type { NativePrompt } from '../binding.js';
import * as check from './checks.js';

/** Any array or typed array of integers from 0 to 2³¹−1. */
export type Tokens = ArrayLike<number> | ArrayLike<bigint>;

/** Placeholder tokens, `end` exclusive, and the identity of what they stand for. */
export interface MediaSpan {
  start: number;
  end: number;
  id: string;
}

export interface PromptOptions {
  /** A tenant or an adapter. Nothing is shared between scopes. */
  scope?: string;
  media?: readonly MediaSpan[];
}

export interface OpenOptions extends PromptOptions {
  /** Lengths at which a later prompt is likely to differ, such as the ends of messages. */
  checkpoints?: ArrayLike<number>;
  /** Also reuses runs of at least `minRun` (default 256) tokens that have moved. This is approximate. */
  shift?: { minRun?: number };
}

export const PROMPT_FIELDS = ['scope', 'media'] as const;
export const OPEN_FIELDS = [...PROMPT_FIELDS, 'checkpoints', 'shift'] as const;

function toMedia(name: string, value: unknown): NativePrompt['media'][number] {
  const { start, end, id } = check.fields(name, value, ['start', 'end', 'id']);
  return {
    start: check.integer(`${name}.start`, start, 0),
    end: check.integer(`${name}.end`, end, 0),
    // UTF-8 would give two ids the same bytes if they differed only in lone surrogates.
    digest: createHash('sha256')
      .update(check.string(`${name}.id`, id), 'utf16le')
      .digest(),
  };
}

export function toMinRun(shift: unknown): number {
  const { minRun = 256 } = check.fields('shift', shift, ['minRun']);
  return check.integer('shift.minRun', minRun, 1);
}

export function toPrompt(
  tokens: unknown,
  options: unknown,
  known: readonly (typeof OPEN_FIELDS)[number][],
  scratch?: Int32Array,
): NativePrompt {
  const { scope = '', checkpoints = [], media = [], shift } = check.fields('options', options, known);
  return {
    scope: check.string('scope', scope),
    checkpoints: check.integers('checkpoints', checkpoints),
    media: check.list('media', media, toMedia),
    minRun: shift === undefined ? 0 : toMinRun(shift),
    tokens: check.integers('prompt', tokens, scratch),
  };
}
