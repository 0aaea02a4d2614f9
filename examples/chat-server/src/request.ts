// The part of OpenAI's chat completion request that the server honours. Any other field is refused.
import type { GenerateOptions } from 'pagewise/onnx';
import { z } from 'zod';

const TEXT_PARTS = z.array(z.object({ type: z.literal('text'), text: z.string() }));
const MESSAGE = z.object({
  role: z
    .enum(['system', 'developer', 'user', 'assistant'])
    .transform((r) => (r === 'developer' ? 'system' : r)),
  content: z.union([z.string(), TEXT_PARTS.transform((parts) => parts.map(({ text }) => text).join(''))], {
    error: 'expected a string, or an array of text parts',
  }),
});
const STOP = z.string().min(1).max(256);
const PENALTY = z.number().min(-2).max(2).nullish();

export const CHAT_REQUEST = z.strictObject({
  model: z.string().optional(),
  messages: z.array(MESSAGE).min(1),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
  max_tokens: z.int().min(1).nullish(),
  max_completion_tokens: z.int().min(1).nullish(),
  stop: z.union([STOP.transform((stop) => [stop]), z.array(STOP).max(4)]).nullish(),
  temperature: z.number().min(0).max(2).nullish(),
  top_p: z.number().min(0).max(1).nullish(),
  top_k: z.int32().min(0).nullish(),
  min_p: z.number().min(0).max(1).nullish(),
  seed: z.int().nullish(),
  presence_penalty: PENALTY,
  frequency_penalty: PENALTY,
  repetition_penalty: z.number().min(0.01).max(100).nullish(),
  logit_bias: z.record(z.string().regex(/^\d+$/), z.number().min(-100).max(100)).nullish(),
  cache_salt: z.string().max(256).nullish(),
  // Clients send these as a matter of course, and with these values they ask for nothing.
  n: z.literal(1).nullish(),
  logprobs: z.literal(false).nullish(),
  store: z.literal(false).nullish(),
  user: z.string().nullish(),
  prompt_cache_key: z.string().nullish(),
});

export type ChatRequest = z.infer<typeof CHAT_REQUEST>;

export function samplingOf(request: ChatRequest): GenerateOptions {
  return {
    temperature: request.temperature ?? 1,
    topP: request.top_p ?? undefined,
    topK: request.top_k ?? undefined,
    minP: request.min_p ?? undefined,
    seed: request.seed ?? undefined,
    presencePenalty: request.presence_penalty ?? undefined,
    frequencyPenalty: request.frequency_penalty ?? undefined,
    repetitionPenalty: request.repetition_penalty ?? undefined,
    logitBias: request.logit_bias ?? undefined,
  };
}
