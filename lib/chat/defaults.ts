// How the server and `pagewise chat` sample where a request does not say.
import type { Model, RecommendedSampling } from '../model/index.js';
import type { ChatRequest } from './types.js';

/** The logit bias that bans a token. It cannot be -Infinity, since a bias must be finite. */
export const BAN_BIAS = -1e30;

const LLAMA_CPP_DEFAULTS = {
  temperature: 0.8,
  topK: 40,
  topP: 0.95,
  minP: 0.05,
  repetitionPenalty: 1,
  suppressedTokens: [],
};

/** Each setting is the first that there is of: the request's, `chosen`, the model's own, and llama.cpp's. */
export function withSampling<Request extends Partial<ChatRequest>>(
  request: Request,
  model: Model,
  chosen: RecommendedSampling = {},
): Request {
  const settingOf = <Name extends keyof RecommendedSampling>(name: Name) =>
    chosen[name] ?? model.info.sampling[name] ?? LLAMA_CPP_DEFAULTS[name];
  const bans = settingOf('suppressedTokens')
    // A tokenizer's files may list tokens that the model lacks.
    .filter((token) => token < model.info.vocabSize)
    .map((token) => [token, BAN_BIAS]);
  const sampled = { ...request, logitBias: { ...request.logitBias, ...Object.fromEntries(bans) } };
  for (const name of ['temperature', 'topK', 'topP', 'minP', 'repetitionPenalty'] as const)
    sampled[name] ??= settingOf(name);
  return sampled;
}
