// Reads a request to /v1/completions, whose prompt no template touches.
import { z } from 'zod';
import { invalid } from '../errors.js';
import { COUNT, fields, hints, optional, TOP_LOGPROBS } from '../fields.js';
import type { Adapter } from '../protocol.js';
import { MAX_CHOICES, TEXT, textOptions } from '../text/fields.js';
import { STREAM_OPTIONS } from './common.js';
import { TextCompletionWriter } from './text-completions-writer.js';

/** OpenAI's. A base model seldom stops by itself. */
const DEFAULT_MAX_TOKENS = 16;
/** Each choice repeats its prompt. */
const MAX_ECHOED_CHARACTERS = 8_000_000;

type Prompt = string | number[];

const isPrompt = (value: unknown): value is Prompt =>
  typeof value === 'string' ||
  (Array.isArray(value) && value.length > 0 && value.every((id) => Number.isInteger(id) && id >= 0));

const PROMPTS = z.preprocess(
  (value) => (isPrompt(value) ? [value] : value),
  z.custom<Prompt[]>(
    (value) => Array.isArray(value) && value.length > 0 && value.every(isPrompt),
    'expected a string, an array of tokens, or an array of those',
  ),
);

const REQUEST = fields({
  ...TEXT,
  prompt: PROMPTS,
  suffix: optional(z.string()),
  echo: optional(z.boolean()),
  best_of: optional(COUNT),
  logprobs: optional(TOP_LOGPROBS),
  stream_options: STREAM_OPTIONS,
  ...hints('user'),
});

function textsFor(field: string, prompts: Prompt[]): string[] {
  if (prompts.every((prompt) => typeof prompt === 'string')) return prompts;
  throw invalid(field, 'needs a prompt of text, not of tokens');
}

function checkEcho({ prompt, n = 1, logprobs }: z.output<typeof REQUEST>): void {
  if (logprobs !== undefined)
    throw invalid('echo', "cannot go with logprobs, since a prompt's are not computed");
  if (n * textsFor('echo', prompt).reduce((sum, text) => sum + text.length, 0) > MAX_ECHOED_CHARACTERS)
    throw invalid(
      'echo',
      `expected at most ${MAX_ECHOED_CHARACTERS} characters, counted once for each choice`,
    );
}

export const textCompletions: Adapter = (given, { model }) => {
  const body = REQUEST.parse(given);
  const { prompt: prompts, suffix, n = 1, logprobs, stream: streamed = false, echo = false } = body;
  const choices = prompts.length * n;
  if (choices > MAX_CHOICES)
    throw invalid('prompt', `expected at most ${MAX_CHOICES} prompts, counted once for each choice`);
  if ((body.best_of ?? 1) > n) throw invalid('best_of', 'is not supported by this server, except up to n');
  if (echo) checkEcho(body);
  if (suffix && prompts.length > 1) throw invalid('suffix', 'needs a single prompt');
  const options = textOptions(body, choices);
  return {
    request: {
      ...options,
      prompts: suffix
        ? textsFor('suffix', prompts).map((prefix) => ({ prefix, suffix, files: [], trims: false }))
        : prompts,
      n,
      maxTokens: options.maxTokens ?? DEFAULT_MAX_TOKENS,
      logprobs,
    },
    streamed,
    writer: new TextCompletionWriter({
      model,
      prompts: prompts.flatMap((prompt) => Array<string>(n).fill(typeof prompt === 'string' ? prompt : '')),
      echo,
      logprobs: logprobs !== undefined,
      streamed,
      usageChunk: body.stream_options?.include_usage ?? false,
    }),
  };
};
