// One engine with one set of settings, timed as its user would see it. compare.ts runs this as a child.
import type { Engine } from '../onnx/engines/engine.js';
import { answerWith } from './child.js';
import type { Setup } from './engines/setup.js';

const ENGINES = {
  pagewise: () => import('./engines/pagewise.js'),
  'node-llama-cpp': () => import('./engines/llama.js'),
};

let engine: Engine;

const contestant = {
  async start(name: keyof typeof ENGINES, setup: Setup) {
    engine = await (await ENGINES[name]()).start(setup);
  },

  async generate(prompt: number[], count: number) {
    const start = performance.now();
    const tokens: number[] = [];
    let firstMs = 0;
    for await (const token of engine.generate(prompt, count)) {
      if (tokens.push(token) === 1) firstMs = performance.now() - start;
    }
    if (tokens.length !== count) throw new Error(`asked for ${count} tokens, got ${tokens.length}`);
    return { tokens, firstMs, laterMs: performance.now() - start - firstMs };
  },

  async serve(system: number[], questions: number[][], count: number) {
    const start = performance.now();
    await engine.serve(system, questions, count);
    return performance.now() - start;
  },

  close: async () => void (await engine.close()),
};

export type Contestant = typeof contestant;

answerWith(contestant);
