// Reads a request to llama-server's /infill, which editors send.
import { z } from 'zod';
import { fields, hints, list, optional, TOP_LOGPROBS } from '../fields.js';
import type { Adapter } from '../protocol.js';
import { TEXT, textOptions } from '../text/fields.js';
import type { TextRequest } from '../text/types.js';
import { InfillWriter } from './infill-writer.js';

const MAX_FILES = 4096;
const MAX_RESPONSE_FIELDS = 64;
/** To llama-server this asks for a random one. */
const NO_SEED = -1;

// Editors send their own notes on a chunk too, such as when it was picked.
const FILE = z.object({ text: z.string(), filename: optional(z.string()) });

const REQUEST = fields({
  ...TEXT,
  input_prefix: z.string(),
  input_suffix: z.string(),
  input_extra: optional(
    list(FILE).refine(({ length }) => length <= MAX_FILES, `expected at most ${MAX_FILES} chunks`),
  ),
  prompt: optional(z.string()),
  n_cmpl: TEXT.n,
  n_indent: optional(z.int().min(0)),
  n_probs: optional(TOP_LOGPROBS),
  t_max_predict_ms: optional(z.number()),
  return_tokens: optional(z.boolean()),
  response_fields: optional(
    list(z.string().max(256)).refine(
      ({ length }) => length <= MAX_RESPONSE_FIELDS,
      `expected at most ${MAX_RESPONSE_FIELDS} fields`,
    ),
  ),
  ...hints('samplers', 't_max_prompt_ms', 'n_keep', 'n_cache_reuse'),
});

function settingsOf(request: TextRequest) {
  return {
    n_predict: request.maxTokens === Number.MAX_SAFE_INTEGER ? -1 : (request.maxTokens ?? -1),
    seed: request.seed ?? NO_SEED,
    temperature: request.temperature,
    top_k: request.topK,
    top_p: request.topP,
    min_p: request.minP,
    repeat_penalty: request.repetitionPenalty,
    presence_penalty: request.presencePenalty ?? 0,
    frequency_penalty: request.frequencyPenalty ?? 0,
    stop: request.stop ?? [],
  };
}

export const infill: Adapter = (given, { model, complete }) => {
  const body = REQUEST.parse(given);
  const {
    input_extra: files = [],
    prompt = '',
    stream: streamed = false,
    t_max_predict_ms: maxMs = 0,
  } = body;
  const n = body.n_cmpl ?? body.n ?? 1;
  const request: TextRequest = {
    ...textOptions(body, n),
    // llama-server's manual puts `prompt` after the last marker, but its code puts it here, and editors rely on that.
    prompts: [{ prefix: body.input_prefix + prompt, suffix: body.input_suffix, files, trims: true }],
    n,
    seed: body.seed === NO_SEED ? undefined : body.seed,
    logprobs: body.n_probs || undefined,
    minIndent: body.n_indent,
    maxMs: maxMs > 0 ? maxMs : undefined,
  };
  const writer = new InfillWriter({
    model,
    n,
    streamed,
    returnsTokens: body.return_tokens ?? false,
    responseFields: body.response_fields ?? [],
    generationSettings: settingsOf(complete(request)),
  });
  return { request, streamed, writer };
};
