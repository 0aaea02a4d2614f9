// The sampling that a repository recommends, as GGUF metadata.
import { readOptionalObject } from '../../model/repository-files.js';
import { samplingOf } from '../../model/tokenizer-files.js';
import type { Metadata } from './writer.js';

const f32 = (value: number | undefined) => (value === undefined ? undefined : { f32: value });

export async function readSampling(folder: string): Promise<Metadata> {
  const sampling = samplingOf(await readOptionalObject(folder, 'generation_config.json'));
  const { topK, suppressedTokens } = sampling;
  return {
    'general.sampling.temp': f32(sampling.temperature),
    'general.sampling.top_k': topK === undefined ? undefined : { i32: topK },
    'general.sampling.top_p': f32(sampling.topP),
    'general.sampling.min_p': f32(sampling.minP),
    'general.sampling.penalty_repeat': f32(sampling.repetitionPenalty),
    'tokenizer.ggml.suppress_tokens': suppressedTokens && Int32Array.from(suppressedTokens),
  };
}
