import { readFileSync } from 'node:fs';
import { type Layer, layersFromConfig } from '../lib/index.js';

export interface Model {
  name: string;
  layers: Layer[];
}

function load(name: string, file: string): Model {
  const config: unknown = JSON.parse(readFileSync(new URL(`configs/${file}.json`, import.meta.url), 'utf8'));
  return { name, layers: layersFromConfig(config) };
}

/** Full attention. */
export const llama = load('Llama 3 8B', 'llama-3-8b');
/** Sliding windows, and layers that share KV. */
export const gemma = load('Gemma 4 E2B', 'gemma-4-e2b');
/** Attention between recurrent layers. */
export const qwen = load('Qwen 3.5 27B', 'qwen-3.5-27b');
