export { type AttentionOptions, attention, attentionSync } from './attention.js';
export {
  type CacheOptions,
  type CacheStats,
  KvCache,
  type LayerExplanation,
  type Pin,
  type ReuseEvent,
  type Row,
  type StoreEvent,
} from './cache.js';
export { type ConfigOptions, layersFromConfig } from './config/index.js';
export { type ErrorCode, PagewiseError } from './errors.js';
export { estimateBytes } from './estimate.js';
export type {
  AttentionLayer,
  Device,
  DsaIndexer,
  KvType,
  Layer,
  QsaIndexer,
  RecurrentLayer,
  Rope,
} from './layer-types.js';
export { type Capabilities, capabilities, type Isa } from './machine.js';
export type { MediaSpan, OpenOptions, PromptOptions, Tokens } from './prompt.js';
export type { Reuse, ReuseReason, Sequence } from './sequence.js';
export type { RecurrentState, Step } from './step.js';
export type { FlushOptions } from './store/options.js';
export type { Tensor, TensorView } from './tensor-view.js';
export type { AttendInput, IndexInput, StoreInput } from './tensors.js';
