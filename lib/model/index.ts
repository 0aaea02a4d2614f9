// The types that every engine's entry point exports.
export type { EncodeOptions, TokenizerInfo } from './engine.js';
export type { Generation, Model } from './model.js';
export type { DraftCounts, FinishReason, ModelInfo, ModelStats } from './protocol.js';
export type { RecommendedSampling } from './recommended.js';
export type { GenerateOptions, RequestOptions } from './requests.js';
export type { Logprobs } from './sampler.js';
export type { ModelOptions } from './settings.js';
export type { Tokenizer } from './tokenizer.js';
