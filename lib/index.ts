export { type AttentionOptions, attention, attentionSync } from './attention.js';
export {
  type CacheOptions,
  type CacheStats,
  KvCache,
  type LayerExplanation,
  type Pin,
  type ReuseEvent,
  type Row,
} from './cache.js';
export { type ConfigOptions, layersFromConfig } from './config/index.js';
export { type ErrorCode, PagewiseError } from './errors.js';
export { estimateBytes } from './estimate.js';
export type { AttentionLayer, Device, KvType, Layer, RecurrentLayer, Rope } from './layer-types.js';
export { type Capabilities, capabilities, type Isa } from './machine.js';
export type { MediaSpan, OpenOptions, PromptOptions, Tokens } from './prompt.js';
export { type Reuse, type ReuseReason, Sequence } from './sequence.js';
export { type AttendInput, type RecurrentState, Step, type StoreInput } from './step.js';
