import type { KvType } from '../../../lib/index.js';

export interface Setup {
  path: string;
  threads: number;
  /** The most prompt tokens in a pass; by default the engine's own. */
  batch: number | undefined;
  /** pagewise's cache. node-llama-cpp's is f16. */
  kv: KvType;
  flashAttention: boolean;
  /** The longest that the single conversation gets. */
  contextTokens: number;
  clients: number;
  /** The longest that each client's gets. */
  clientTokens: number;
}
