// How the server and `pagewise chat` sample where a request does not say.
import * as check from '../checks.js';
import type { Model, RecommendedSampling } from '../model/index.js';
import { RANGES, type Setting } from '../model/recommended.js';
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

const SETTINGS = Object.keys(RANGES) as Setting[];

/** `name` is what an error calls the value. */
export function toSetting(setting: Setting, name: string, given: unknown): number {
  const [min, max] = RANGES[setting];
  if (setting === 'topK') return check.integer(name, given, min, max);
  const value = check.finite(name, given);
  if (value < min || value > max) throw check.wrongValue(name, `from ${min} to ${max}`, value);
  return value;
}

export function toSampling(sampling: unknown): RecommendedSampling {
  const given = check.fields('sampling', sampling, [...SETTINGS, 'suppressedTokens']);
  const checked: RecommendedSampling = {};
  for (const name of SETTINGS)
    if (given[name] !== undefined) checked[name] = toSetting(name, `sampling.${name}`, given[name]);
  if (given.suppressedTokens !== undefined)
    checked.suppressedTokens = [...check.integers('sampling.suppressedTokens', given.suppressedTokens)];
  return checked;
}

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
  for (const name of SETTINGS) sampled[name] ??= settingOf(name);
  return sampled;
}
