// The engine without a process or a scheduler, so that a test decides what each pass holds.
import { test as anyTest, onTestFinished } from 'vitest';
import { loadEngine } from '../../../lib/gguf/engine.js';
import { findPackage } from '../../../lib/gguf/libraries.js';
import { openTokenizer } from '../../../lib/gguf/tokenizer.js';
import { type CacheOptions, KvCache, type Layer, type Sequence } from '../../../lib/index.js';
import type { MakeCache } from '../../../lib/model/engine.js';

/** Reported as skipped where llama.cpp's optional package is not installed. */
export const test = anyTest.skipIf(findPackage() === undefined);

export const F32 = { keyType: 'f32', valueType: 'f32' } as const;

type Feed = [sequence: Sequence, tokens: number[], wantsLogits?: boolean];

/** It lasts until the test ends. */
export async function openEngine(path: string, options: Partial<CacheOptions> = {}, threads = 1) {
  let layers: readonly Layer[] = [];
  let format: string | undefined;
  const settings = { path, cache: options, threads, chunkTokens: 240, maxSequences: 16 };
  const makeCache: MakeCache = (needs) => {
    [layers, format] = [needs.layers, needs.stateFormat];
    return new KvCache({ ...options, layers });
  };
  const engine = await loadEngine(settings, makeCache, async () => {});
  const tokenizer = engine.tokenizer && openTokenizer(engine.tokenizer.data as number);
  onTestFinished(() => {
    engine.cache.close();
    return engine.close();
  });

  /** One pass. Gives a copy of each row's logits. */
  async function pass(...feeds: Feed[]) {
    const rows = feeds.map(([sequence, tokens, wantsLogits = true]) => ({
      sequence,
      tokens: Int32Array.from(tokens),
      wantsLogits,
    }));
    const logits = await engine.run(rows, () => false);
    return rows.map((row) => logits.get(row)?.slice());
  }

  /** Computes what a sequence lacks of its prompt, and gives the last logits. */
  async function finish(sequence: Sequence, prompt: number[], chunkTokens = 240) {
    let logits: Float32Array | undefined;
    while (sequence.length < prompt.length) {
      const chunk = [...sequence.nextChunk(chunkTokens)];
      [logits] = await pass([sequence, chunk, sequence.length + chunk.length === prompt.length]);
    }
    return logits;
  }

  /** The prompt's logits, with nothing reused. */
  async function cold(prompt: number[], chunkTokens?: number) {
    engine.cache.clear();
    const sequence = engine.cache.open(prompt);
    const logits = await finish(sequence, prompt, chunkTokens);
    sequence.close();
    return logits;
  }

  return { ...engine, tokenizer, layers, format, pass, finish, cold };
}
