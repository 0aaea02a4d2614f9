// The time to draw one token from a large vocabulary. Usage: tsx bench/sampling.ts
import { realpathSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { normals } from '../lib/bench/random.js';
import { startTable } from '../lib/bench/table.js';
import { type GenerateOptions, toSampling } from '../lib/model/requests.js';
import { logprobsOf, Sampler } from '../lib/model/sampler.js';

export interface SamplingRow {
  setting: string;
  logits: string;
  ms: number;
}

const VOCAB_SIZE = 248_320;
const PROMPT_TOKENS = 100_000;
/** Draws take turns among this many sets of logits, so that the processor cannot learn their branches. */
const POSITIONS = 4;

/** Each makes a logit from a value of N(0, 1). */
const LOGITS: Record<string, (normal: number, token: number) => number> = {
  peaked: (normal, token) => 2 * normal + (token % 25_000 === 0 ? 18 : 0),
  flat: (normal) => 0.02 * normal,
  '8 values': (normal) => Math.floor(1000 * Math.abs(normal)) % 8,
  equal: () => 1,
};

const PENALTIES = { repetitionPenalty: 1.1, presencePenalty: 0.5, frequencyPenalty: 0.1 };
const DEFAULTS = { temperature: 0.8, topK: 40, topP: 0.95, minP: 0.05 };
const logitBias = Object.fromEntries(Array.from({ length: 10_000 }, (_, i) => [23 * i, -1]));

/** The temperature is 1 unless it is given. `allowed` is the share of tokens in a grammar's mask. */
const SETTINGS: Record<string, GenerateOptions & { allowed?: number }> = {
  greedy: { temperature: 0 },
  'temperature alone': {},
  "the server's defaults": DEFAULTS,
  'top-k 256': { topK: 256 },
  'top-k 100,000': { topK: 100_000 },
  'top-p 0.95': { topP: 0.95 },
  'top-p 0.9999': { topP: 0.9999 },
  'min-p 0.05': { minP: 0.05 },
  'top-k 100,000, top-p 0.95': { topK: 100_000, topP: 0.95 },
  'penalties, long prompt': PENALTIES,
  '10,000 biases': { logitBias },
  'mask of 50%, defaults': { ...DEFAULTS, allowed: 0.5 },
  'mask of 50%, top-p 0.95': { topP: 0.95, allowed: 0.5 },
  'mask of 0.1%, top-p 0.95': { topP: 0.95, allowed: 0.001 },
  '20 logprobs, defaults': { ...DEFAULTS, logprobs: 20 },
  '20 logprobs, top-p 0.95': { topP: 0.95, logprobs: 20 },
  'all at once': {
    ...PENALTIES,
    logitBias,
    topK: 100_000,
    topP: 0.95,
    minP: 0.05,
    allowed: 0.5,
    logprobs: 20,
  },
};

function constraintOf(share: number) {
  const mask = new Int32Array(VOCAB_SIZE / 32);
  for (let token = 0; token < VOCAB_SIZE; token++)
    if (Math.random() < share) (mask[token >> 5] as number) |= 1 << token;
  return { allows: (token: number) => (((mask[token >> 5] as number) >> token) & 1) === 1, mask: () => mask };
}

/** Each time is the mean, over a few sets of logits, of the quickest of `runs` draws. */
export function measureSampling(runs = 20): SamplingRow[] {
  const prompt = Int32Array.from({ length: PROMPT_TOKENS }, () => Math.random() * VOCAB_SIZE);
  const current = new Float32Array(VOCAB_SIZE);
  return Object.entries(LOGITS).flatMap(([logits, logitOf]) => {
    const positions = Array.from({ length: POSITIONS }, () => normals(VOCAB_SIZE).map(logitOf));
    return Object.entries(SETTINGS).map(([setting, { allowed, logprobs, ...options }]) => {
      const sampler = new Sampler(toSampling({ temperature: 1, ...options }, VOCAB_SIZE), prompt);
      const constraint = allowed === undefined ? undefined : constraintOf(allowed);
      const timeOf = (position: Float32Array) => {
        // As a forward pass would have written them.
        current.set(position);
        const start = performance.now();
        const token = sampler.next(current, constraint);
        if (logprobs !== undefined) logprobsOf(current, token, logprobs);
        return performance.now() - start;
      };
      let quickest = positions.map(timeOf);
      for (let run = 1; run < runs; run++)
        quickest = positions.map((position, i) => Math.min(quickest[i] as number, timeOf(position)));
      return { setting, logits, ms: quickest.reduce((sum, ms) => sum + ms) / POSITIONS };
    });
  });
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  const rows = measureSampling();
  console.log(`Milliseconds to draw one of ${VOCAB_SIZE} tokens, by the kind of logits\n`);
  const print = startTable(['Setting'.padEnd(26), ...Object.keys(LOGITS)]);
  for (const name of Object.keys(SETTINGS))
    print([name, ...rows.filter(({ setting }) => setting === name).map(({ ms }) => ms.toFixed(2))]);
}
