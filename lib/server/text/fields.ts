// The fields that /v1/completions and /infill share.
import { z } from 'zod';
import { LLAMA_SERVER, optional, SAMPLING, STOP_STRINGS, samplingOptions, tokenLimit } from '../fields.js';
import type { TextRequest } from './types.js';

/** Of all of a request's prompts together. */
export const MAX_CHOICES = 128;

export const TEXT = {
  ...SAMPLING,
  ...LLAMA_SERVER,
  max_tokens: tokenLimit(0),
  n_predict: tokenLimit(0),
  n: optional(z.int().min(1).max(MAX_CHOICES)),
  stop: optional(STOP_STRINGS),
  ignore_eos: optional(z.boolean()),
};

export function textOptions(
  body: z.output<z.ZodObject<typeof TEXT>>,
  choices: number,
): Omit<TextRequest, 'prompts' | 'n'> {
  return {
    ...samplingOptions({ ...body, n: choices }),
    repetitionPenalty: body.repetition_penalty ?? body.repeat_penalty,
    maxTokens: body.n_predict ?? body.max_tokens,
    stop: body.stop,
    neverEnds: body.ignore_eos,
  };
}
