// The sampling that a model's makers recommend in its files.

/** Each is an option of `generate`, and is left out if the files have no usable value for it. */
export interface RecommendedSampling {
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  /** Tokens that are never to be drawn. */
  suppressedTokens?: readonly number[];
}

export type Setting = Exclude<keyof RecommendedSampling, 'suppressedTokens'>;

export const RANGES: Record<Setting, [min: number, max: number]> = {
  temperature: [0, 1000],
  topK: [0, 2 ** 31 - 1],
  topP: [0, 1],
  minP: [0, 1],
  repetitionPenalty: [0.01, 100],
};

/** Files switch a setting off with a value below its range, such as a top-k of -1. */
export function toRecommended(
  settings: Record<Setting, unknown>,
  suppressedTokens: readonly number[],
): RecommendedSampling {
  const recommended: RecommendedSampling = suppressedTokens.length > 0 ? { suppressedTokens } : {};
  for (const [name, [min, max]] of Object.entries(RANGES) as [Setting, [number, number]][]) {
    const given = settings[name];
    if (typeof given !== 'number') continue;
    const value = Math.max(0, name === 'topK' ? Math.round(given) : given);
    if (value >= min && value <= max) recommended[name] = value;
  }
  return recommended;
}
