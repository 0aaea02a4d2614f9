// Tiny layers, in which a state or a window is as many tokens' worth as in a real model.
import type { Layer } from '../../lib/index.js';

export interface Layout {
  name: string;
  layers: Layer[];
  /** What one checkpoint takes. */
  stateBytes: number;
}

const full = { queryHeads: 1, kvHeads: 1, keyDim: 8 };
export const TOKEN_BYTES = 32;
// Qwen 3.5 27B's state is as large as 2368 of its tokens in f16.
const STATE_BYTES = 2368 * TOKEN_BYTES;
// In Gemma 4 E2B, the layers with a window of 512 store twice as much for a token as the full ones.
const WINDOW = { ...full, keyDim: 16, window: 512 };

export const LAYOUTS: Layout[] = [
  { name: 'full', layers: [full], stateBytes: 0 },
  { name: 'window', layers: [WINDOW, full], stateBytes: 2 * TOKEN_BYTES * (WINDOW.window + 16) },
  { name: 'recurrent', layers: [{ stateBytes: STATE_BYTES }, full], stateBytes: STATE_BYTES },
];
