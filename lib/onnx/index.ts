export { type Generation, loadModel, type Model } from './model.js';
export type { FinishReason, ModelInfo, ModelStats } from './protocol.js';
export type { GenerateOptions, RequestOptions } from './requests.js';
export type { ModelOptions } from './settings.js';
