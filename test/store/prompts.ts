import type { Store } from '../../lib/store/index.js';
import { randomTokens } from '../support/numbers.js';
import { dsa, full, qsa, recurrent, ToyModel, windowOf } from '../support/toy-model.js';

export const LAYOUTS = {
  full: [full, { ...full, keyType: 'q8_0', valueType: 'q5_1' }],
  windows: [windowOf(32), full, windowOf(300), { ...full, sharesKvWith: 1 }],
  'windows alone': [windowOf(40), windowOf(40)],
  recurrent: [full, recurrent, full],
  'recurrent alone': [recurrent, { stateBytes: 100 }],
  'every kind': [
    qsa,
    { ...windowOf(20), keyType: 'bf16', valueType: 'q4_1' },
    recurrent,
    dsa,
    { ...full, keyDim: 64, valueDim: 32, valueInKey: true, keyType: 'q5_0' },
  ],
};

export function modelOn(store: Store, layers, options = {}) {
  // A slow machine must not turn a hit into a miss.
  return new ToyModel({
    layers,
    store,
    modelId: 'toy',
    storeTimeoutMs: 60_000,
    checkpointInterval: 200,
    ...options,
  });
}

export const everyKind = (store: Store, options = {}) => modelOn(store, LAYOUTS['every kind'], options);

/** 500 tokens, of which all seeds share the first 400. */
export const promptOf = (seed: number) => [...randomTokens(400, 0), ...randomTokens(100, seed)];
