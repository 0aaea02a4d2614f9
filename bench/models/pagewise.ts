// pagewise through its public API, with its default settings.
import { type ChildProcess, execFileSync } from 'node:child_process';
import { subscribe } from 'node:diagnostics_channel';
import { withSampling } from '../../lib/chat/defaults.js';
import type { GenerateOptions, Model } from '../../lib/gguf/index.js';
import { tokensFor } from '../onnx/tokens.js';
import { peakBytesOf } from '../peak-memory.js';
import { loadModel, PACKAGE } from './built.js';
import { bestOf, type Engine, type Run } from './engine.js';

// loadModel starts the model's process, and does not say which it is.
let newest: ChildProcess | undefined;
subscribe('child_process', (message) => {
  newest = (message as { process: ChildProcess }).process;
});

/** The peak memory of a caller that does nothing else. This process also holds a TypeScript loader. */
function callerBytes(): number {
  const script = `import('${PACKAGE}').then(() => console.log(fs.readFileSync('/proc/self/status', 'utf8')))`;
  const status = execFileSync(process.execPath, ['-e', script], { cwd: new URL('.', import.meta.url) });
  return 1024 * Number(/VmHWM:\s*(\d+)/.exec(String(status))?.[1]);
}

let prompts = 0;

/** A prompt that the cache has not seen. */
export const newPrompt = (model: Model, length: number): number[] =>
  tokensFor(`prompt ${prompts++}`, length).map((token) => token % model.info.vocabSize);

/** The times at which the tokens come, in seconds from the call. Random weights repeat themselves, so nothing is drafted. */
export async function arrivals(model: Model, prompt: number[], options: GenerateOptions): Promise<number[]> {
  const start = performance.now();
  const times: number[] = [];
  for await (const _ of model.generate(prompt, { ...options, speculate: false }))
    times.push((performance.now() - start) / 1000);
  if (times.length !== options.maxTokens)
    throw new Error(`asked for ${options.maxTokens} tokens, got ${times.length}`);
  return times;
}

/** The prefill ends with the first token, and the decode is the `reply` tokens after that. */
async function rates(model: Model, prompt: number[], reply: number, sampling = withSampling({}, model)) {
  const times = await arrivals(model, prompt, { ...sampling, maxTokens: reply + 1 });
  const [first = 0, last = 0] = [times[0], times.at(-1)];
  return { prefill: prompt.length / first, decode: reply / (last - first) };
}

const GREEDY = { temperature: 0 };

export const pagewise: Engine = {
  async short({ path, prompt, reply, repetitions, threads }) {
    const start = performance.now();
    await using model = await loadModel(path, { threads });
    const loadSeconds = (performance.now() - start) / 1000;
    await rates(model, newPrompt(model, prompt), reply);
    // Read now, since the cache keeps every later prompt too, which llama-bench's does not.
    const modelBytes = peakBytesOf(newest?.pid);
    const peakBytes = modelBytes && modelBytes + callerBytes();
    const runs: Run[] = [];
    for (let i = 0; i < repetitions; i++) {
      const { prefill } = await rates(model, newPrompt(model, prompt), 0);
      const { decode } = await rates(model, newPrompt(model, 1), reply);
      const { decode: greedy } = await rates(model, newPrompt(model, 1), reply, GREEDY);
      runs.push({ prefill, decode, greedy });
    }
    return { ...bestOf(runs), loadSeconds, peakBytes, modelBytes };
  },

  async deep({ path, reply, threads }, depth) {
    await using model = await loadModel(path, { threads });
    await rates(model, newPrompt(model, 1), 1);
    const prompt = newPrompt(model, depth);
    const sampled = await rates(model, prompt, reply);
    return { ...sampled, greedy: (await rates(model, prompt, reply, GREEDY)).decode };
  },
};
