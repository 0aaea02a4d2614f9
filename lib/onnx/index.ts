export { type Generation, loadModel, type Model } from './model.js';
export type { GenerateOptions, ModelOptions, RequestOptions } from './options.js';
export type { FinishReason, ModelInfo, ModelStats } from './protocol.js';
