// pagewise's side, in a process of its own. It drives the engine, so as to fill the cache with random rows.
import { writeFileSync } from 'node:fs';
import { loadEngine } from '../../lib/gguf/engine.js';
import { KvCache, type Layer } from '../../lib/index.js';
import { defaultKvType } from '../../lib/model/default-type.js';
import { store } from '../fill.js';
import { answerWith } from '../gguf/child.js';
import { peakBytesOf } from '../peak-memory.js';
import type { Run, Task } from './task.js';

/** The defaults of `loadModel`. */
const SETTINGS = { cache: {}, chunkTokens: 256, maxSequences: 16 };

const subject = {
  async run({ path, threads, depth, prompt, reply }: Task): Promise<Run> {
    let layers: readonly Layer[] = [];
    const type = defaultKvType();
    const engine = await loadEngine(
      { ...SETTINGS, path, threads },
      (needs) => {
        layers = needs.layers;
        return new KvCache({ layers, keyType: type, valueType: type, maxBytes: 2 ** 32 });
      },
      async () => {},
    );
    const sequence = engine.cache.open([]);
    const anyTokens = (length: number) => Int32Array.from({ length }, () => Math.random() * engine.vocabSize);
    const secondsFor = async (count: number) => {
      const start = performance.now();
      for (let left = count; left > 0; left -= SETTINGS.chunkTokens) {
        const tokens = anyTokens(Math.min(left, SETTINGS.chunkTokens));
        await engine.run([{ sequence, tokens, wantsLogits: left === tokens.length }], () => false);
      }
      return (performance.now() - start) / 1000;
    };

    // The first pass packs the weights.
    await secondsFor(1);
    while (sequence.length < depth)
      store(engine.cache, layers, sequence, anyTokens(Math.min(512, depth - sequence.length)));
    const peak = () => peakBytesOf(process.pid) ?? Number.NaN;
    writeFileSync('/proc/self/clear_refs', '5');
    const before = peak();
    const prefill = prompt / (await secondsFor(prompt));
    const seconds = [];
    while (seconds.length < reply) seconds.push(await secondsFor(1));
    const median = seconds.sort((a, b) => a - b)[reply >> 1] ?? Number.NaN;
    return { prefill, decode: 1 / median, scratchMebibytes: (peak() - before) / 2 ** 20 };
  },
};

export type Subject = typeof subject;

answerWith(subject);
