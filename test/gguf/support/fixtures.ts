import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect } from 'vitest';
import { relativeError } from '../../support/numbers.js';

/** llama.cpp's own largest error against transformers, over the lengths and its two kernels, with an f16 cache. */
const LLAMA_CPP_ERRORS = {
  llama: 9.5e-4,
  gemma4: 9.6e-3,
  qwen35: 1.7e-4,
  qwen4exp: 1.9e-4,
  deepseek32: 1.1e-2,
};

export function fixture(name: keyof typeof LLAMA_CPP_ERRORS) {
  const file = (base: string) =>
    fileURLToPath(new URL(`../../fixtures/gguf/${name}/${base}`, import.meta.url));
  const reference: { ids: number[]; logits: Record<number, number[]> } = JSON.parse(
    readFileSync(file('ref.json'), 'utf8'),
  );
  const errorAt = (length: number, logits: Float32Array) => relativeError(logits, reference.logits[length]);
  return {
    name,
    path: file('model.gguf'),
    ids: reference.ids,
    /** Those for which there are logits, in rising order. */
    lengths: Object.keys(reference.logits).map(Number),
    errorAt,
    expectLogits: (length: number, logits: Float32Array) =>
      expect(errorAt(length, logits), `after ${length} tokens`).toBeLessThan(LLAMA_CPP_ERRORS[name]),
  };
}

export const SPARSE_FIXTURES = [fixture('qwen4exp'), fixture('deepseek32')];
export const FIXTURES = [fixture('llama'), fixture('gemma4'), fixture('qwen35'), ...SPARSE_FIXTURES];
