// The flags for sampling, which `pagewise serve` and `pagewise chat` share.
import * as check from '../checks.js';
import type { RecommendedSampling } from '../model/index.js';
import { RANGES } from '../model/recommended.js';

/** With what each does. Where one is not given, the model's file decides, and after that llama.cpp's default. */
export const SAMPLING_FLAGS = {
  temperature: "0 takes the likeliest token; default: the file's, or 0.8",
  'top-k': "keeps this many tokens, or all for 0; default: the file's, or 40",
  'top-p': "keeps this much of the probability; default: the file's, or 0.95",
  'min-p': "drops tokens under this share of the likeliest; default: the file's, or 0.05",
  'repetition-penalty': "default: the file's, or 1",
  'suppress-tokens': "ids that are never drawn, as 7,12 or none; default: the file's",
};

export type SamplingFlag = keyof typeof SAMPLING_FLAGS;

/** Anything that is not a number stays a string, so that the error can quote it. */
export function toNumber(value: string): number | string {
  return /^\d*\.?\d+$/.test(value) ? Number(value) : value;
}

export function toSampling(flags: Partial<Record<SamplingFlag, string>>): RecommendedSampling {
  const setting = (flag: SamplingFlag, [min, max]: [number, number]) => {
    const text = flags[flag];
    if (text === undefined) return undefined;
    const value = check.finite(`--${flag}`, toNumber(text));
    if (value < min || value > max) throw check.wrongValue(`--${flag}`, `from ${min} to ${max}`, value);
    return flag === 'top-k' ? check.integer('--top-k', value, 0) : value;
  };
  const suppressed = flags['suppress-tokens'];
  return {
    temperature: setting('temperature', RANGES.temperature),
    topK: setting('top-k', RANGES.topK),
    topP: setting('top-p', RANGES.topP),
    minP: setting('min-p', RANGES.minP),
    repetitionPenalty: setting('repetition-penalty', RANGES.repetitionPenalty),
    suppressedTokens:
      suppressed === 'none'
        ? []
        : suppressed?.split(',').map((id) => check.integer('--suppress-tokens', toNumber(id.trim()), 0)),
  };
}
