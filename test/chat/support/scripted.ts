import { type Model, startModel } from '../../../lib/model/model.js';
import { type ModelOptions, toOptions } from '../../../lib/model/settings.js';
import { threadHost } from '../../../lib/model/thread-host.js';
import type { Script } from './script.js';

export interface EngineScript extends Script {
  /** How long each pass takes. */
  tokenMs?: number;
  /** Adds a recurrent layer, which resumes only at checkpoints. */
  recurrent?: boolean;
}

/** A model on a thread, with the real scheduler, sampler and cache. The caller closes it. */
export function scriptedModel(script: EngineScript, options: ModelOptions = {}): Promise<Model> {
  const host = threadHost(new URL('./scripted-engine.ts', import.meta.url), script);
  return startModel(host, 'scripted', toOptions({ threads: 1, ...options }));
}
