import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import { loadModel } from '../../../lib/onnx/index.js';
import { generator } from '../../support/numbers.js';

const FIXTURES = fileURLToPath(new URL('../../fixtures/onnx', import.meta.url));
const FOLDERS = [FIXTURES, process.env.PAGEWISE_ONNX_MODELS ?? ''].filter(Boolean);

export const F32 = { keyType: 'f32', valueType: 'f32' } as const;

export const fixture = (name: string) => join(FIXTURES, name, 'model.onnx');

/** The fixtures, and the models in the folder that PAGEWISE_ONNX_MODELS names. */
export const MODELS = FOLDERS.flatMap((folder) => {
  const found = readdirSync(folder)
    .map((name) => ({
      name: folder === FIXTURES ? name : `extra ${name}`,
      path: join(folder, name, 'model.onnx'),
    }))
    // That one runs only with another activation: ONNX Runtime 1.31 has no GeGLU experts.
    .filter(({ name, path }) => existsSync(path) && name !== 'gemma4-moe');
  if (found.length === 0) throw new Error(`no folder in ${folder} has a model.onnx`);
  return found;
});

/** A model with an exact cache, which lasts until the test ends. */
export async function load(path: string, options = {}) {
  const model = await loadModel(path, { ...F32, threads: 1, ...options });
  onTestFinished(() => model.close());
  return model;
}

/** Every fixture has at least 128 tokens. */
export function prompt(length: number, seed: number) {
  const next = generator(seed);
  return Array.from({ length }, () => Math.floor(next() * 128));
}

export async function collect(tokens: AsyncIterable<number>) {
  const all: number[] = [];
  for await (const token of tokens) all.push(token);
  return all;
}
